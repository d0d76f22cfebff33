"""Reads a checkpoint's record of format 1 as one of today's."""

import hashlib
import re
from typing import Any

import jax
import optax

from jaxtutor.training.checkpoints.description import Description
from jaxtutor.training.step import Recipe


def migrate(record: dict[str, Any], recipe: Recipe) -> list[str]:
    """Updates the record. Returns the paths of the statistics that its run trained as weights.

    Format 1 did that with Equinox's and Haiku's, and with NNX's bare arrays. They go on as state,
    and what the optimiser kept for them is listed as "unused".
    """
    if record["version"] != 1:
        return []
    record |= {"metrics": {}, "validation_metrics": {}}
    parts, names = recipe.parts, record["arrays"]
    trained = [path for path in parts.state + parts.fixed if f"['params'][{path!r}]" in names]
    for path in trained:
        names[names.index(f"['params'][{path!r}]")] = f"['state'][{path!r}]"
    keys = [f"[{path!r}]" for path in trained]
    of_optimizer = [name for name in names if name.startswith("['optimizer']")]
    record["unused"] = [name for name in of_optimizer if any(key in name for key in keys)]
    return trained


def optimizer_setting(saved: Description, recipe: Recipe, trained: list[str]) -> dict[str, str]:
    """The optimiser as format 1 described it, if the checkpoint has that under these libraries."""
    name = f"the optimiser's program (JAX {jax.__version__}, optax {optax.__version__})"
    if name not in saved["optional"] or "programs" in saved:
        return {}

    def first_update(params: Any) -> Any:
        state = recipe.optimizer.init(params)
        return recipe.update(params, state, params, 0.0, lambda it: optax.tree.norm(it))

    weights = recipe.blank.weights
    params = weights.params | {path: weights.state[path] for path in trained}
    program = jax.make_jaxpr(first_update)(
        {path: jax.ShapeDtypeStruct(it.shape, it.dtype) for path, it in params.items()}
    )
    text = re.sub(r"0x[0-9a-f]+", "", f"{program} {program.consts}")
    return {name: hashlib.sha256(text.encode()).hexdigest()[:8]}
