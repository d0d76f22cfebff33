"""The way in."""

from typing import TYPE_CHECKING, Any, cast

from jaxtutor.explorer.session import Subject
from jaxtutor.explorer.snapshot import Still

if TYPE_CHECKING:
    from jaxtutor.explorer.widget import Explorer


def show(tree: Any, /, *args: Any, tokenizer: Any = None, **kwargs: Any) -> "Explorer":
    """An explorer for a model or any other object. Leave it as a cell's last line to see it.

    Other arguments are an input to call the model with, which adds shapes, activations and the
    compiled program. With a `tokenizer`, the input can be text. A `jt.diff` opens on its changes.

    Edits never change what you pass in. `view.tree` is the edited tree, `view.selection` holds the
    picked nodes, and `view.code` is the source of an `edit(model)` that repeats the edits.

    >>> view = jt.show(model, [3, 1, 4])
    >>> view.selection = "blocks.*.mlp"
    >>> view.tree is model, view.selection.paths
    (True, ['blocks.0.mlp', 'blocks.1.mlp'])
    """
    subject = Subject(tree, args, kwargs, tokenizer)
    try:
        from jaxtutor.explorer.widget import Explorer
    except ImportError:  # an install without Jupyter, as on a bare GPU machine
        return cast("Explorer", Still(subject))
    return Explorer(subject)
