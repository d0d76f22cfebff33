"""The messages of the Run tab for a language model.

`make generated` translates this file into TypeScript. The keys are JSON, so they are in camelCase.
In a comparison, `after` is for the model with its edits, and `before` is null if there are none.
"""

from typing import Literal, TypedDict

from jaxtutor.explorer.protocol import AttentionSource, ChatMessage, NoArguments, TextArguments
from jaxtutor.explorer.results.protocol import AttentionTextData, GridFigureData

TYPESCRIPT_FILE = "src/run/protocol.ts"


# Predictions, attention and the logit lens

TokenProbability = tuple[str, float | None]
"""A token and its probability, which is null in place of NaN."""


class TokenPredictions(TypedDict):
    """What a language model predicts for a prompt."""

    topTokens: list[list[TokenProbability]]
    """For each position, the tokens that are most likely to follow it."""
    losses: list[float | None]
    """The loss of each token except the first."""


class FailedRun(TypedDict):
    """Says why a model gave no result."""

    error: str


class PredictionComparison(TypedDict):
    """The predictions after the edits and, if there are edits, before them."""

    tokens: list[str]
    after: TokenPredictions
    before: TokenPredictions | FailedRun | None


class AttentionThumbnails(TypedDict):
    """A small picture of each head's pattern in one attention layer."""

    path: str
    """The path of the layer's pattern."""
    label: str
    """The number of the layer's block, or else its path. No two layers have the same label."""
    headsRow: str | None
    """The id of the row to pick for one of its heads. It is null for a layer in a Stack."""
    heads: int
    side: int
    data: str
    """The pictures, in base64. Each is `side` by `side` bytes."""


class AttentionComparison(TypedDict):
    """The attention layers, in the order in which `AttentionSource` counts them."""

    after: list[AttentionThumbnails]
    before: list[AttentionThumbnails] | FailedRun | None


class LensStageData(TypedDict):
    """The most likely next token at each position, if the model stopped at this path."""

    path: str
    topTokens: list[TokenProbability]
    topIds: list[int]


class LensTable(TypedDict):
    """The logit lens. Of a long prompt, it has only the last tokens."""

    tokens: list[str]
    promptLength: int
    stages: list[LensStageData]


class LensComparison(TypedDict):
    """The logit lens after the edits and, if there are edits, before them."""

    after: LensTable
    before: LensTable | FailedRun | None


# Patching


class PatchingSettings(TypedDict):
    """What the user has entered in the form for patching."""

    otherText: str
    """The second prompt, whose activations are put into the run of the first.

    In a chat, it is another text for the last message.
    """
    over: Literal["head", "position"]
    token: str
    """The metric is the logit of this token minus that of `rival`. Empty means a default."""
    rival: str


class PatchingProgress(TypedDict):
    """A sweep of patches, as far as it has come."""

    settings: PatchingSettings
    token: str
    """The label of the token that is used, whether the user chose it or not."""
    rival: str
    figure: GridFigureData
    """The change in the metric for each patch. A patch that is not measured yet has no cell."""
    done: int
    total: int
    isOutdated: bool
    """Whether the model has changed since the sweep began, as it does with an edit."""
    code: str


# Continuing the text


class ContinuingSettings(TypedDict):
    """What the user has entered in the form for continuing the prompt."""

    tokenCount: int
    temperature: float
    topP: float
    seed: int


class ContinuedText(TypedDict):
    """The new text that one model has written so far."""

    shared: str
    """Its start, as far as both models chose the same tokens."""
    own: str
    endToken: str | None
    """The label of the end token that came after the text, if the model has chosen one."""
    error: str | None


class ContinuingProgress(TypedDict):
    """The continuations of the prompt, as far as they have come."""

    settings: ContinuingSettings
    prompt: str
    isChat: bool
    """Whether the texts are replies. They are then shown without the prompt."""
    after: ContinuedText
    before: ContinuedText | None
    slides: bool
    """Whether the text outgrows the context, so that the model forgets the oldest tokens."""
    done: int
    total: int
    code: str


# What the browser asks for


class IndexArguments(TypedDict):
    """Names one sequence of the batch."""

    index: int


class ChatArguments(TypedDict):
    """Holds a conversation."""

    messages: list[ChatMessage]


class HeadArguments(TypedDict):
    """Names one attention head."""

    source: AttentionSource


class PatchingArguments(TypedDict):
    """Says what to patch."""

    settings: PatchingSettings


class ContinuingArguments(TypedDict):
    """Says how to continue the prompt."""

    settings: ContinuingSettings


class RunOperations(TypedDict):
    """The arguments and the result of each function in jaxtutor/explorer/run/operations.py."""

    prompt: tuple[TextArguments, None]
    chat: tuple[ChatArguments, None]
    example: tuple[IndexArguments, None]
    predictions: tuple[NoArguments, PredictionComparison]
    attention: tuple[NoArguments, AttentionComparison]
    attention_over_text: tuple[HeadArguments, AttentionTextData]
    lens: tuple[NoArguments, LensComparison]
    start_patching: tuple[PatchingArguments, PatchingProgress]
    patch_more: tuple[NoArguments, PatchingProgress | None]
    latest_patching: tuple[NoArguments, PatchingProgress | None]
    start_continuing: tuple[ContinuingArguments, ContinuingProgress]
    continue_more: tuple[NoArguments, ContinuingProgress | None]
