"""Draws our nodes in treescope. It is imported only when treescope asks a node to draw itself."""

import dataclasses
from collections.abc import Callable
from typing import Any

from treescope import formatting_util, type_registries
from treescope import rendering_parts as parts

from jaxtutor.system.plurals import counted
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.counting import count_params
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import Node
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place

# Without this, treescope warns about one `Identity()` that is in two places, as if it could change.
type_registries.IMMUTABLE_TYPES_REGISTRY[Node] = True


def render(node: Node, path: str | None, render_child: Callable[..., Any]) -> parts.Rendering:
    """Draws a node as a call of its constructor, with comments that give shapes and sizes.

    Args:
        node: The node to draw.
        path: The node's path as treescope writes it, or None if treescope does not know it.
        render_child: The function with which treescope draws any other value.
    """
    shown_fields, hidden_fields = _split_fields(node)
    axes = _none_on_error(node.axes) or {}
    lines = [
        parts.siblings_with_annotations(
            f"{name}=",
            render_child(value, path=None if path is None else f"{path}.{name}"),
            extra_annotations=[_comment(_named_shape(value, axes.get(name, ())))],
        )
        for name, value in shown_fields.items()
    ]
    # In its roundtrip mode, treescope shows code that rebuilds the node, which needs every field.
    hidden_code = "".join(
        f"{name}={_none_on_error(repr, value)}, " for name, value in hidden_fields.items()
    )
    comment = _comment(_none_on_error(node.summary), _none_on_error(_parameter_count, node))
    # A comment on the first line shows only when the node is unfolded. A node without leaves is so
    # short that treescope leaves it folded, so its comment goes after it.
    is_short = not lines or not any(Place(node).leaves())
    drawing = parts.build_foldable_tree_node_from_children(
        prefix=parts.siblings(
            parts.render_dataclass_constructor(node),
            parts.roundtrip_condition(roundtrip=parts.text(hidden_code)),
        ),
        children=lines,
        suffix=")",
        comma_separated=True,
        path=path,
        background_color=formatting_util.color_from_string(type(node).__name__),
        first_line_annotation=None if is_short else comment,
    )
    return parts.siblings_with_annotations(drawing, extra_annotations=[comment] if is_short else [])


def _split_fields(node: Node) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the values of the fields to show, and the values of the fields to hide."""
    shown: dict[str, Any] = {}
    hidden: dict[str, Any] = {}
    for field in dataclasses.fields(node):  # type: ignore[arg-type]
        value = getattr(node, field.name, None)
        # A None is worth showing only if the field has a different default.
        has_other_default = field.default is not None and field.default is not dataclasses.MISSING
        if field.repr and (value is not None or has_other_default):
            shown[field.name] = value
        else:
            hidden[field.name] = value
    return shown, hidden


def _named_shape(value: Any, axes: tuple[str, ...]) -> str:
    # The names may no longer fit, for example after `jax.tree.map` has taken each weight's norm.
    names_fit = is_array(value) and 0 < len(axes) <= len(value.shape)
    return shape_text(value, axes) if names_fit else ""


def _parameter_count(node: Node) -> str:
    # The arrays of any other node, such as a named array, may be activations and not parameters.
    count = count_params(node) if isinstance(node, Layer) else 0
    return counted(count, "parameter") if count else ""


def _comment(*remarks: object) -> parts.RenderableTreePart:
    text = " · ".join(str(remark) for remark in remarks if remark)
    one_line = " ".join(text.split())
    return parts.comment_color(parts.text(f"  # {one_line}" if one_line else ""))


def _none_on_error(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function, and returns None if it fails, as a layer's may once its arrays are gone."""
    try:
        return function(*args)
    except Exception:
        return None
