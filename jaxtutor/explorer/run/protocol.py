"""The messages of the Run tab for a language model.

`make generated` translates this file into TypeScript. The keys are JSON, so they are in camelCase.
"""

from typing import TypedDict

from jaxtutor.explorer.protocol import NoArguments, TextArguments

TYPESCRIPT_FILE = "src/run/protocol.ts"

TokenProbability = tuple[str, float | None]
"""A token and its probability, which is null in place of NaN."""


class TokenPredictions(TypedDict):
    """What a language model predicts for a prompt."""

    topTokens: list[list[TokenProbability]]
    """For each position, the tokens that are most likely to follow it."""
    losses: list[float | None]
    """The loss of each token except the first."""


class FailedPredictions(TypedDict):
    """Says why a model made no predictions."""

    error: str


class PredictionComparison(TypedDict):
    """The predictions after the edits and, if there are edits, before them."""

    tokens: list[str]
    after: TokenPredictions
    before: TokenPredictions | FailedPredictions | None


class AttentionThumbnails(TypedDict):
    """A small picture of each head's pattern in one attention layer."""

    path: str
    heads: int
    side: int
    data: str
    """The pictures, in base64. Each is `side` by `side` bytes."""


class LensStageData(TypedDict):
    """The most likely next token at each position, if the model stopped at this path."""

    path: str
    topTokens: list[TokenProbability]


class LensTable(TypedDict):
    """The logit lens. Of a long prompt, it has only the last tokens."""

    tokens: list[str]
    promptLength: int
    stages: list[LensStageData]


class IndexArguments(TypedDict):
    """Names one sequence of the batch."""

    index: int


class RunOperations(TypedDict):
    """The arguments and the result of each function in jaxtutor/explorer/run/operations.py."""

    prompt: tuple[TextArguments, None]
    example: tuple[IndexArguments, None]
    predictions: tuple[NoArguments, PredictionComparison]
    attention: tuple[NoArguments, list[AttentionThumbnails]]
    lens: tuple[NoArguments, LensTable]
