"""Defines `jt.show`, which opens the explorer."""

from typing import TYPE_CHECKING, Any, cast

from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.explorer.snapshot import StaticExplorer

if TYPE_CHECKING:
    from jaxtutor.explorer.widget import Explorer


def show(tree: Any, /, *args: Any, tokenizer: Tokenizer | None = None, **kwargs: Any) -> "Explorer":
    """Returns an explorer for a model or any other object. Make it a cell's last line to see it.

    Args:
        tree: What to show. Edits never change it. The result of `jt.diff` opens on its changes.
        *args: An input to call the model with. It adds shapes, activations and costs.
        tokenizer: With a tokenizer, the input can be text.
        **kwargs: The keyword arguments of that call.

    Returns:
        A widget. `view.tree` is the edited tree, `view.selection` holds the picked nodes, and
        `view.code` is the source of a function `edit(model)` that repeats the edits.

    >>> view = jt.show(model, [3, 1, 4])
    >>> view.selection = "blocks.*.mlp"
    >>> view.tree is model, view.selection.paths
    (True, ['blocks.0.mlp', 'blocks.1.mlp'])
    """
    session = ExplorerSession(tree, args, kwargs, tokenizer)
    try:
        from jaxtutor.explorer.widget import Explorer
    except ImportError:  # Jupyter is not installed, as on a bare GPU machine
        return cast("Explorer", StaticExplorer(session))
    return Explorer(session)
