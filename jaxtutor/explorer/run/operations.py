"""Defines what the Run tab can ask of a language model. `RunOperations` lists the arguments."""

from jaxtutor.explorer.registry import operation
from jaxtutor.explorer.run import protocol
from jaxtutor.explorer.run.language import thumbnails
from jaxtutor.explorer.run.language_runs import LanguageRuns
from jaxtutor.explorer.session import ExplorerSession


def _fresh_runs(session: ExplorerSession) -> LanguageRuns:
    """Returns the prompt's runs, without any results that the user's code may have outdated."""
    session.inspection.forget_stale_runs()
    return session.inspection.require_language()


@operation
def prompt(session: ExplorerSession, text: str) -> None:
    """Gives a language model a new prompt."""
    session.set_prompt(text)


@operation
def example(session: ExplorerSession, index: int) -> None:
    """Chooses a sequence of the batch."""
    session.choose_example(index)


@operation
def predictions(session: ExplorerSession) -> protocol.PredictionComparison:
    """Returns a language model's losses and its most likely tokens."""
    return _fresh_runs(session).predictions()


@operation
def attention(session: ExplorerSession) -> list[protocol.AttentionThumbnails]:
    """Returns a small picture of every attention head."""
    return [thumbnails(pattern) for pattern in _fresh_runs(session).attention_patterns]


@operation
def lens(session: ExplorerSession) -> protocol.LensTable:
    """Returns the logit lens."""
    return _fresh_runs(session).lens()
