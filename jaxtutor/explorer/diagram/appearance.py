"""Decides what is written and painted in each box of a diagram, and so how large it is."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxtutor.explorer.diagram.graph import Flow, FlowKind, FlowNode, FlowValue
from jaxtutor.explorer.diagram.overlay import Overlay, Shade
from jaxtutor.explorer.diagram.scene import ShownItem
from jaxtutor.explorer.diagram.stacking import has_sublayers
from jaxtutor.explorer.diagram.text_width import fitted, text_width
from jaxtutor.explorer.protocol import RowFlag
from jaxtutor.nn.attention import Attention
from jaxtutor.nn.expert_dispatch import Experts
from jaxtutor.rendering.palette import effect_colour
from jaxtutor.system.plurals import counted
from jaxtutor.tree.shapes import type_text

FONT_SIZE = 13
SMALL_FONT_SIZE = 11
THUMBNAIL_SIDE = 44
JUNCTION_SIZE = 22
ROW_HEIGHT = 28
NOTE_HEIGHT = 14
CELL_HEIGHT = 16
TOGGLE_WIDTH = 13

_MARGIN = 11
_PILL_HEIGHT = 22
_MAX_LABEL_LENGTH = 40
_MAX_SUMMARY_LENGTH = 18
_MAX_ERROR_LENGTH = 90
_MAX_ARRAYS_NAMED = 2
_WIDEST_CELL = 22
_WIDEST_ROW_OF_CELLS = 290


class BoxCell(NamedTuple):
    """One small square in a box. It stands for a layer of a stack, or for an attention head."""

    text: str
    shade: Shade | None
    member: FlowNode | None
    is_marked: bool = False


@dataclasses.dataclass
class Appearance:
    """What one item looks like, wherever it is put.

    Attributes:
        label: Its name.
        detail: The fainter text after the name.
        note: A line of small text below those.
        colour: The name of the colour of its border and its note, if it is not the plain one.
        toggle: "open", "folded" or "" for the triangle before its name.
        is_minor: Whether it is drawn as a small pill, as operations are.
        is_junction: Whether it is drawn as a circle around one sign.
    """

    label: str
    detail: str = ""
    note: str = ""
    colour: str | None = None
    toggle: str = ""
    is_minor: bool = False
    is_junction: bool = False
    shade: Shade | None = None
    thumbnail: str | None = None
    cells: Sequence[BoxCell] = ()

    @property
    def font_size(self) -> int:
        """The size of its label."""
        return FONT_SIZE - 1 if self.is_minor else FONT_SIZE

    @property
    def label_width(self) -> float:
        """The width of its triangle and its label."""
        width = text_width(self.label, self.font_size, is_bold=not self.is_minor)
        return width + (TOGGLE_WIDTH if self.toggle else 0)

    @property
    def detail_width(self) -> float:
        """The width of its detail."""
        return text_width(self.detail, FONT_SIZE - 1)

    @property
    def heading_width(self) -> float:
        """The width of its label and its detail, on one line."""
        gap = 6 if self.label and self.detail else 0
        return self.label_width + gap + self.detail_width

    @property
    def cell_pitch(self) -> float:
        """The distance from one cell to the next."""
        return min(_WIDEST_CELL, _WIDEST_ROW_OF_CELLS / max(len(self.cells), 1))

    @property
    def text_height(self) -> float:
        """The height of all that is in a box, apart from its thumbnail."""
        height = _PILL_HEIGHT if self.is_minor else ROW_HEIGHT
        height += NOTE_HEIGHT if self.note else 0
        return height + (CELL_HEIGHT + 6 if self.cells else 0)

    @property
    def size(self) -> tuple[float, float]:
        """The width and the height of a box that is not open."""
        if self.is_junction:
            return JUNCTION_SIZE, JUNCTION_SIZE
        note_width = text_width(self.note, SMALL_FONT_SIZE)
        width = max(self.heading_width, note_width, len(self.cells) * self.cell_pitch)
        height = self.text_height
        if self.thumbnail:
            width += THUMBNAIL_SIDE + 6
            height = max(height, THUMBNAIL_SIDE + 8)
        return 2 * math.ceil(width / 2 + _MARGIN), height

    @property
    def title_widths(self) -> tuple[float, float]:
        """The room that the title of an open box needs, on one line and on two."""
        note_width = text_width(self.note, SMALL_FONT_SIZE)
        one_line = max(self.heading_width, note_width)
        two_lines = max(self.label_width, self.detail_width, note_width)
        if not self.label or not self.detail:
            two_lines = one_line
        return one_line + 2 * _MARGIN, two_lines + 2 * _MARGIN


def types_text(values: Sequence[FlowValue]) -> str:
    """Returns the dtypes and named shapes of some arrays. Equal ones are written once."""
    texts = dict.fromkeys(
        type_text(value.shape, value.dtype, value.axes)
        for value in values
        if value.dtype is not None and not value.is_shape_unknown
    )
    if len(texts) > _MAX_ARRAYS_NAMED:
        return counted(len(values), "array")
    return ", ".join(texts)


def appearance_of(item: ShownItem, flow: Flow, overlay: Overlay, name: str | None) -> Appearance:
    """Returns what an item looks like. `name` is what to call the whole model."""
    node = item.node
    if item.is_stack:
        look = _stack_appearance(item, overlay)
    elif node.is_box:
        look = _box_appearance(item, flow)
        if node is flow.root.core and name:
            look.label = name
    else:
        look = _leaf_appearance(node)

    if not item.is_stack:
        _paint(look, item, overlay)
    hidden = [] if item.children else [inner for member in item.members for inner in member.walk()]
    if node.has_failed or any(inner.has_failed for inner in hidden):
        look.colour = "red"
    look.label = fitted(look.label, _MAX_LABEL_LENGTH)
    look.detail = fitted(look.detail, _MAX_ERROR_LENGTH)
    look.note = fitted(look.note, _MAX_ERROR_LENGTH)
    return look


def _leaf_appearance(node: FlowNode) -> Appearance:
    if node.kind == FlowKind.STOP:
        return Appearance(node.label, note=node.detail)
    if node.layer:  # a request
        colour = effect_colour(node.layer.effect)
        return Appearance(node.label, node.detail, colour=colour, is_minor=True)
    if node.kind == FlowKind.OPERATION:
        is_sign = len(node.label) == 1 and not node.detail
        return Appearance(node.label, node.detail, is_minor=True, is_junction=is_sign)
    if node.kind == FlowKind.OUTPUT and len(node.inputs) == len(node.outputs) == 1:
        [value] = node.inputs
        is_same_array = value.shape == node.outputs[0].shape and not value.is_shape_unknown
        return Appearance(node.label, types_text(node.inputs if is_same_array else node.outputs))
    return Appearance(node.label, types_text(node.outputs))


def _box_appearance(item: ShownItem, flow: Flow) -> Appearance:
    node = item.node
    look = Appearance(node.label, node.detail, note=node.note)
    for wrapper in node.ancestors():  # one that leaves no other sign of itself is named here
        if wrapper.kind != FlowKind.WRAPPER or len(wrapper.children) > 1:
            break
        look.detail = f"{wrapper.detail}({look.detail})"
    look.toggle = "open" if item.children else "folded"
    if node is flow.root.core:
        look.toggle = ""
    if node.kind == FlowKind.HANDLER and node.layer:
        look.colour = effect_colour(node.layer.effect)
        if not look.label:
            look.label, look.detail = look.detail, ""
        look.detail = " · ".join(filter(None, [look.detail, f"handles {node.layer.effect}"]))
    elif not look.label:  # the body of a handler
        look.label, look.detail = look.detail, ""

    row = flow.outline.rows.get(node.layer.path) if node.layer and node.layer.has_row else None
    if row and RowFlag.EDITED in row.subtree_flags and node is not flow.root.core:
        is_own_edit = RowFlag.EDITED in row.own_flags
        if is_own_edit or not item.children:
            look.note = " · ".join(filter(None, [look.note, "edited"]))
            look.colour = look.colour or "orange"
    if item.children:
        return look
    if node.kind == FlowKind.FRAME and not node.is_part:
        inner_layers = [child.label for child in node.children if child.layer]
        look.note = fitted(", ".join(inner_layers), _MAX_LABEL_LENGTH)

    has_steps = any(child.equations or child.layer or child.is_box for child in node.children)
    if not has_steps and not node.equations:
        # It computes nothing, as an Identity does, so there is nothing to open.
        return dataclasses.replace(look, detail="", toggle="", is_minor=True)
    is_about_details = bool(row and row.params) and _keeps_shape(node)  # as a norm's summary is
    if (
        row
        and len(row.text) <= _MAX_SUMMARY_LENGTH
        and not is_about_details
        and not has_sublayers(node)
    ):
        look.detail = " · ".join(filter(None, [look.detail, row.text]))
    elif row and (variant := _variant_of(row.node)):
        look.detail = " · ".join(filter(None, [look.detail, variant]))
    return look


def _variant_of(layer: object) -> str:
    """Returns what a folded box must say about a layer, because its class leaves that open."""
    if isinstance(layer, Attention) and not layer.causal:
        return "cross" if layer.cross else "bidirectional"
    return f"× {len(layer)}" if isinstance(layer, Experts) else ""


def _keeps_shape(box: FlowNode) -> bool:
    read = next((leaf.inputs[0] for leaf in box.walk() if leaf.inputs), None)
    return read is not None and [read.shape] == [value.shape for value in box.outputs]


def _stack_appearance(item: ShownItem, overlay: Overlay) -> Appearance:
    members = [member.core for member in item.members]
    numbers = [_last_number(member.label) for member in members]
    first = members[0]
    last_name = numbers[-1] or members[-1].label
    label = first.label if first.path == members[-1].path else f"{first.label} … {last_name}"
    wrapper = item.members[0]
    type_name = first.detail if wrapper is first else f"{wrapper.detail}({first.detail})"
    cells = [
        BoxCell(number, overlay.shades.get(member.id), member, member.id in overlay.remarks)
        for number, member in zip(numbers, members, strict=True)
    ]
    look = Appearance(label, f"{type_name} × {len(members):,}", toggle="folded", cells=cells)
    if first.path == members[-1].path:
        look.note = f"one layer, called {len(members):,} times"
    for member in members:
        if remark := overlay.remarks.get(member.id):
            look.note = f"{member.label}: {remark}"
            look.colour = "red"
            break
    return look


def _last_number(label: str) -> str:
    """Returns the digits at the end of a label."""
    return label[len(label.rstrip("0123456789")) :]


def _paint(look: Appearance, item: ShownItem, overlay: Overlay) -> None:
    """Adds the overlay's colours and pictures to the appearance of a single node."""
    node_id = item.node.id
    shade = overlay.shades.get(node_id)
    remark = overlay.remarks.get(node_id)
    if remark:
        look.colour = "red"
    if item.children:
        look.note = " · ".join(filter(None, [look.note, remark]))
        return
    if head_shades := overlay.head_shades.get(node_id):
        look.cells = [BoxCell(str(head), each, None) for head, each in enumerate(head_shades)]
        shade = None  # one head's value would seem to be that of the whole layer
    look.shade = shade
    look.is_junction = look.is_junction and not remark  # a circle has no room for words
    if not look.is_junction:
        look.note = " · ".join(filter(None, [look.note, shade and shade.text, remark]))
        look.thumbnail = overlay.thumbnails.get(node_id)
