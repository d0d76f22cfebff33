"""Defines what the Run tab can ask of a language model. `RunOperations` lists the arguments."""

from jaxtutor.explorer.protocol import AttentionSource, ChatMessage
from jaxtutor.explorer.registry import operation
from jaxtutor.explorer.results.protocol import AttentionTextData
from jaxtutor.explorer.run import protocol
from jaxtutor.explorer.run.experiment_code import ModelVersion
from jaxtutor.explorer.run.language_runs import LanguageRuns
from jaxtutor.explorer.run.prompt_continuing import PromptContinuing
from jaxtutor.explorer.run.prompt_patching import PromptPatching
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.transformer.model import require_transformer

STEP_SECONDS = 0.4
"""A long job is done in steps of about this length. Cells and other requests run in between."""


def _fresh_runs(session: ExplorerSession) -> LanguageRuns:
    """Returns the prompt's runs, without any results that the user's code may have outdated."""
    session.inspection.forget_stale_runs()
    return session.inspection.require_language()


def _current_version(session: ExplorerSession) -> ModelVersion:
    """Returns the Transformer that is shown, with the code of its edits."""
    require_transformer(session.inspection.tree)
    edit_code = session.code() if session.history.current else None
    return ModelVersion(session.inspection.tree, session.history.original, edit_code)


@operation
def prompt(session: ExplorerSession, text: str) -> None:
    """Gives a language model a new prompt."""
    session.set_prompt(text)


@operation
def chat(session: ExplorerSession, messages: list[ChatMessage]) -> None:
    """Gives a language model a conversation as its prompt."""
    if not messages or not messages[-1]["content"].strip():
        raise ValueError("The last message is empty.")
    session.set_chat(messages)


@operation
def example(session: ExplorerSession, index: int) -> None:
    """Chooses a sequence of the batch."""
    session.choose_example(index)


@operation
def predictions(session: ExplorerSession) -> protocol.PredictionComparison:
    """Returns a language model's losses and its most likely tokens."""
    return _fresh_runs(session).predictions()


@operation
def attention(session: ExplorerSession) -> protocol.AttentionComparison:
    """Returns a small picture of every attention head."""
    return _fresh_runs(session).attention()


@operation
def attention_over_text(session: ExplorerSession, source: AttentionSource) -> AttentionTextData:
    """Returns one head's pattern, from the run that was last shown."""
    return session.inspection.require_language().head_over_text(source)


@operation
def lens(session: ExplorerSession) -> protocol.LensComparison:
    """Returns the logit lens."""
    return _fresh_runs(session).lens()


@operation
def start_patching(
    session: ExplorerSession, settings: protocol.PatchingSettings
) -> protocol.PatchingProgress:
    """Begins a sweep of patches. If the settings are refused, the sweep before it is kept."""
    first_prompt = session.inspection.require_language().prompt
    patching = PromptPatching(_current_version(session), first_prompt, settings)
    session.experiments.patching = patching
    session.experiments.follow(session.inspection)
    return patching.describe(is_outdated=False)


@operation
def patch_more(session: ExplorerSession) -> protocol.PatchingProgress | None:
    """Measures some more patches. The result is null if the prompt has changed meanwhile."""
    if session.experiments.patching:
        session.experiments.patching.advance(STEP_SECONDS)
        session.experiments.follow(session.inspection)
    return latest_patching(session)


@operation
def latest_patching(session: ExplorerSession) -> protocol.PatchingProgress | None:
    """Returns the latest sweep for this prompt, and runs nothing."""
    return session.experiments.describe_patching(session.inspection)


@operation
def start_continuing(
    session: ExplorerSession, settings: protocol.ContinuingSettings
) -> protocol.ContinuingProgress:
    """Begins to continue the prompt, before and after the edits."""
    inspection = session.inspection
    versions = [_current_version(session)]
    if inspection.is_edited:
        versions.insert(0, ModelVersion(inspection.baseline, inspection.baseline))
    experiments = session.experiments
    first_prompt = inspection.require_language().prompt
    continuing = PromptContinuing(versions, first_prompt, settings, experiments.continuing)
    experiments.continuing = continuing
    return continuing.describe()


@operation
def continue_more(session: ExplorerSession) -> protocol.ContinuingProgress | None:
    """Writes some more tokens. The result is null if the prompt or the edits have changed."""
    continuing = session.experiments.continuing
    if continuing and continuing.model is session.inspection.tree:
        continuing.advance(STEP_SECONDS)
    return session.experiments.describe_continuing(session.inspection)
