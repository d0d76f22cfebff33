"""Defines `jt.show`, which opens the explorer."""

from typing import TYPE_CHECKING, Any, cast

from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.explorer.results.figure_session import session_of_result
from jaxtutor.explorer.results.views import view_of_figure
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.explorer.snapshot import StaticExplorer
from jaxtutor.transformer.known_tokenizers import remember_tokenizer

if TYPE_CHECKING:
    from jaxtutor.explorer.widget import Explorer


def show(tree: Any, /, *args: Any, tokenizer: Tokenizer | None = None, **kwargs: Any) -> "Explorer":
    """Returns an explorer for a model or any other object. Make it a cell's last line to see it.

    Args:
        tree: What to show. Edits never change it. The result of `jt.diff` opens on its changes.
            That of `jt.sweep`, `jt.logit_attribution` or `jt.logit_lens` is drawn as a grid, and
            that of `jt.top_examples` as coloured texts.
        *args: An input to call the model with. It adds shapes, activations and costs.
        tokenizer: With a tokenizer, the input can be text, or a chat model's list of messages, and
            a grid's tokens are labelled.
        **kwargs: The keyword arguments of that call.

    Returns:
        A widget. `view.tree` is the edited tree, `view.selection` holds the picked nodes, and
        `view.code` is the source of a function `edit(model)` that repeats the edits.

    >>> view = jt.show(model, [3, 1, 4])
    >>> view.selection = "blocks.*.mlp"
    >>> view.tree is model, view.selection.paths
    (True, ['blocks.0.mlp', 'blocks.1.mlp'])
    """
    if figure := session_of_result(tree, args, kwargs, tokenizer):
        return cast("Explorer", view_of_figure(figure))

    session = ExplorerSession(tree, args, kwargs, tokenizer)
    remember_tokenizer(session.history.original, session._tokenizer)
    try:
        from jaxtutor.explorer.widget import Explorer
    except ImportError:  # Jupyter is not installed, as on a bare GPU machine
        return cast("Explorer", StaticExplorer(session))
    return Explorer(session)
