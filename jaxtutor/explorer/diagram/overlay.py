"""Defines what can be painted over the boxes of a diagram: colours, small pictures and a legend."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Shade(NamedTuple):
    """The colour of one box or one head.

    Attributes:
        colour: A name in the palette, such as "blue".
        strength: From 0, which is the colour of the page, to 1.
        text: The value that the colour stands for, such as "7.1M".
    """

    colour: str
    strength: float
    text: str


class OverlayLegend(NamedTuple):
    """Says what the colours mean. It has a title, a few sample shades, and a few sentences."""

    title: str
    samples: Sequence[Shade]
    notes: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Overlay:
    """What to paint over a diagram. Each mapping is keyed by the id of a node.

    Attributes:
        shades: The colour of a box. A stack shows one cell for each of its members.
        head_shades: A row of cells in a folded box, with one cell for each attention head.
        thumbnails: A small picture in a folded box, as the data URL of a PNG.
        remarks: A few words in red beside a box, such as "first to differ".
        legend: It is drawn below the diagram.
    """

    shades: Mapping[str, Shade] = dataclasses.field(default_factory=dict)
    head_shades: Mapping[str, Sequence[Shade]] = dataclasses.field(default_factory=dict)
    thumbnails: Mapping[str, str] = dataclasses.field(default_factory=dict)
    remarks: Mapping[str, str] = dataclasses.field(default_factory=dict)
    legend: OverlayLegend | None = None
