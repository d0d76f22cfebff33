"""Draws a node with treescope, for the inspector's treescope button."""

import itertools
from typing import Any

import numpy as np
import treescope

from jaxtutor.explorer.values.chunks import is_on_several_devices, why_unreadable
from jaxtutor.tree.arrays import is_array, keys_as_integers
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.sharding import no_mesh
from jaxtutor.tree.walk import Place

MAX_NODES = 1500


@no_mesh()
def treescope_html(node: Any) -> str:
    """Returns treescope's HTML for a node. Its scripts work only outside a shadow DOM."""
    places = list(itertools.islice(Place(node).walk(), MAX_NODES + 1))
    if len(places) > MAX_NODES:
        raise ValueError(f"treescope is slow past {MAX_NODES:,} nodes. Pick a smaller part.")

    # treescope can't slice an array that is sharded over explicit axes, so it gets a NumPy copy.
    arrays = [place for place in places if is_array(place.node) and not why_unreadable(place.node)]
    sharded = [place for place in arrays if is_on_several_devices(place.node)]
    node = rewrite(node, sharded, lambda _, array: np.asarray(keys_as_integers(array)))

    visualizer = treescope.ArrayAutovisualizer()
    with treescope.theme.set_scoped("auto"), treescope.active_autovisualizer.set_scoped(visualizer):
        return treescope.render_to_html(node)
