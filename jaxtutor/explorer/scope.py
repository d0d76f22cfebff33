"""treescope's own view of a node."""

import itertools
from typing import Any

import jax
import numpy as np
import treescope

from jaxtutor.explorer.pieces import is_key, why_unreadable
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.sharding import no_mesh
from jaxtutor.tree.walk import Place

MAX_NODES = 1500


@no_mesh()
def render(node: Any) -> str:
    """HTML with scripts, which must run in the page's light DOM."""
    places = list(itertools.islice(Place(node).walk(), MAX_NODES + 1))
    if len(places) > MAX_NODES:
        raise ValueError(f"treescope is slow past {MAX_NODES:,} nodes. Pick a smaller part.")
    # treescope can't slice an array that is sharded over explicit axes.
    readable = [at for at in places if is_array(at.node) and not why_unreadable(at.node)]
    spread = [at for at in readable if len(getattr(at.node, "devices", tuple)()) > 1]
    node = rewrite(
        node, spread, lambda _, it: np.asarray(jax.random.key_data(it) if is_key(it) else it)
    )
    pictures = treescope.ArrayAutovisualizer()
    with treescope.theme.set_scoped("auto"), treescope.active_autovisualizer.set_scoped(pictures):
        return treescope.render_to_html(node)
