"""Reads a diagram's SVG, as a program that uses `jt.to_svg` would."""

import re
from typing import NamedTuple
from xml.etree import ElementTree


class Rectangle(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other):
        across = self.left < other.right - 0.5 and other.left < self.right - 0.5
        return across and self.top < other.bottom - 0.5 and other.top < self.bottom - 0.5

    def holds(self, other):
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom


class Picture:
    def __init__(self, svg):
        self.root = ElementTree.fromstring(svg)
        self.nodes = {node.get("data-node"): node for node in self.having("jt-node")}
        self.arrows = self.having("jt-arrow")
        self.wires = self.having("jt-wire")
        self.text = " ".join(text.strip() for text in self.root.itertext() if text.strip())

    def having(self, css_class):
        return [element for element in self.root.iter() if element.get("class") == css_class]

    def labels(self, kind):
        nodes = self.nodes.values()
        return [node.get("aria-label") for node in nodes if node.get("data-kind") == kind]

    @property
    def paths(self):
        """The paths of the boxes that are not open, in the order of the drawing."""
        return [
            element.get("data-path")
            for element in self.root.iter()
            if element.get("data-path") and element.get("aria-expanded") != "true"
        ]

    def rectangle(self, node_id):
        shape = next(part for part in self.nodes[node_id] if part.get("class") == "jt-shape")
        x, y, width, height = (float(shape.get(name)) for name in ("x", "y", "width", "height"))
        return Rectangle(x, y, x + width, y + height)

    def layer_arrows(self):
        """Returns the pairs of layers between which arrows lead, perhaps through operations."""
        layers = set(self.paths)
        following = {}
        for arrow in self.arrows:
            following.setdefault(arrow.get("data-from"), set()).add(arrow.get("data-to"))
        pairs = set()
        for start in layers:
            reached = list(following.get(start, ()))
            for name in reached:
                if name in layers:
                    pairs.add((start, name))
                else:
                    reached += following.get(name, set()).difference(reached)
        return pairs


def corners_of(line):
    """Returns the ends and the corners of an arrow or a wire, without any arrowhead."""
    data = "M" + line.get("d").split("M")[1]
    pairs = re.findall(r"[MQ](\S+) ([-\d.]+)", data) + re.findall(r"L(\S+) ([-\d.]+)$", data)
    return [(float(x), float(y)) for x, y in pairs]
