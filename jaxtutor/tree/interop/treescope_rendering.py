"""Draws a node in treescope. Only `Node.__treescope_repr__` imports this, and so treescope."""

import dataclasses
from collections.abc import Callable
from typing import Any

from treescope import formatting_util, type_registries
from treescope import rendering_parts as parts

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.counting import count_params
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import Node
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place

# Otherwise treescope flags one `Identity()` in two places, as if a change to it could show in both.
type_registries.IMMUTABLE_TYPES_REGISTRY[Node] = True


def render(node: Node, path: str | None, render_child: Callable[..., Any]) -> parts.Rendering:
    """The node as a call of its constructor, in its type's colour, with comments."""
    shown, hidden = _fields(node)
    axes = _attempt(node.axes) or {}
    lines = [
        parts.siblings_with_annotations(
            f"{name}=",
            render_child(value, path=None if path is None else f"{path}.{name}"),
            extra_annotations=[_comment(_named_shape(value, axes.get(name, ())))],
        )
        for name, value in shown.items()
    ]
    # In roundtrip mode treescope shows code that rebuilds the node, which takes every field.
    rest = "".join(f"{name}={_attempt(repr, value)}, " for name, value in hidden.items())
    comment = _comment(_attempt(node.summary), _attempt(_size, node))
    # The first line's comment shows only when unfolded, and a node with no leaves is so short that
    # treescope leaves it folded.
    is_short = not lines or not any(Place(node).leaves())
    drawn = parts.build_foldable_tree_node_from_children(
        prefix=parts.siblings(
            parts.render_dataclass_constructor(node),
            parts.roundtrip_condition(roundtrip=parts.text(rest)),
        ),
        children=lines,
        suffix=")",
        comma_separated=True,
        path=path,
        background_color=formatting_util.color_from_string(type(node).__name__),
        first_line_annotation=None if is_short else comment,
    )
    return parts.siblings_with_annotations(drawn, extra_annotations=[comment] if is_short else [])


def _fields(node: Node) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of the fields that are worth a line, and of the others."""
    shown: dict[str, Any] = {}
    hidden: dict[str, Any] = {}
    for field in dataclasses.fields(node):  # type: ignore[arg-type]
        value = getattr(node, field.name, None)
        # A None in place of another default was chosen, so it says something.
        has_default = field.default is not None and field.default is not dataclasses.MISSING
        is_unused = value is None and not has_default
        (shown if field.repr and not is_unused else hidden)[field.name] = value
    return shown, hidden


def _named_shape(value: Any, axes: tuple[str, ...]) -> str:
    # After a `jax.tree.map`, as to each weight's norm, the names may no longer fit.
    return shape_text(value, axes) if is_array(value) and 0 < len(axes) <= len(value.shape) else ""


def _size(node: Node) -> str:
    # Only a layer's arrays are surely parameters: a named array may be an activation.
    count = count_params(node) if isinstance(node, Layer) else 0
    return f"{count:,} parameter{'s' * (count > 1)}" if count else ""


def _comment(*remarks: Any) -> parts.RenderableTreePart:
    words = " · ".join(str(remark) for remark in remarks if remark).split()  # on one line
    return parts.comment_color(parts.text(f"  # {' '.join(words)}" if words else ""))


def _attempt(function: Callable[..., Any], *args: Any) -> Any:
    """None if the function raises. A layer's own methods may, when its arrays were replaced."""
    try:
        return function(*args)
    except Exception:
        return None
