"""Goes on from a checkpoint, if it belongs to this run."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxtutor.data.batches import Position
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.training.checkpoints import computation, format_1
from jaxtutor.training.checkpoints.description import (
    FIXED_AT,
    Description,
    changed_settings,
    refuse_changes,
    settings_of,
)
from jaxtutor.training.checkpoints.storage import Checkpoints
from jaxtutor.training.display.status import Status
from jaxtutor.training.loop import saved_part
from jaxtutor.training.model_arrays import Arrays
from jaxtutor.training.objective import next_token_loss
from jaxtutor.training.step import Carry, Recipe, Weights
from jaxtutor.tree.sharding import checksum, copy_to_host

_SUBJECTS = {
    "loss": "the loss's program, which includes the model's own code and any constants,",
    "optimizer": "the optimiser's program",
}


class OtherWeights(ValueError):
    """A run was resumed with weights that are neither its first nor its latest."""


@dataclasses.dataclass(frozen=True)
class Start:
    """Where a call of `jt.train` begins. A new run has no carry yet."""

    description: Description = dataclasses.field(default_factory=dict)
    carry: Carry | None = None
    position: Position = dataclasses.field(default_factory=dict)


class Resumer:
    """Describes a run for its checkpoints, and compares it with the latest of them."""

    def __init__(
        self, recipe: Recipe, checkpoints: Checkpoints, batch: Any, own_optimizer: bool
    ) -> None:
        self._recipe, self._checkpoints, self._batch = recipe, checkpoints, batch
        self._own_optimizer = own_optimizer
        # Our loss of our layers is described in full by the model's settings.
        is_ours = recipe.loss is next_token_loss and runs_only_our_code(recipe.parts.original)
        self._has_own_code = not is_ours

    def start(self, arguments: dict[str, Any], status: Status, any_weights: bool) -> Start:
        """Restores the latest checkpoint, if there is one, and puts its history in `status`."""
        parts, record = self._recipe.parts, self._checkpoints.latest()
        if record is None:
            shapes = _shapes_of(self._batch)
            described = {"programs": self._programs(shapes), "start": self._beginning()}
            return Start(settings_of(parts, arguments) | described)

        trained_statistics = format_1.migrate(record, self._recipe)
        parts.treat_as_state([path for path in parts.fixed if _has_state(record, path)])
        saved, now = record["description"], settings_of(parts, arguments)
        if self._own_optimizer:
            now["optional"] |= format_1.optimizer_setting(saved, self._recipe, trained_statistics)
        is_first = self._is_first(saved["start"], trained_statistics)
        programs = self._check(saved, now, is_first)

        carry = self._restored(record, status)
        latest = parts.arrays(parts.params, parts.model(carry.weights.params))
        if not (is_first or any_weights or checksum(latest) == checksum(self._params())):
            raise OtherWeights(
                f"The checkpoints in {self._checkpoints.folder} belong to a run that began with "
                "other weights: the model's are neither its first nor its latest. To start from "
                "these, name another folder. To ignore them and go on, pass "
                "weights_from_checkpoint=True."
            )
        start = self._beginning() if is_first and "sketch" not in saved["start"] else saved["start"]
        return Start(now | {"programs": programs, "start": start}, carry, record["position"])

    def _params(self) -> Arrays:
        return self._recipe.parts.arrays(self._recipe.parts.params)

    def _programs(self, shapes: list[Any]) -> dict[str, Any]:
        """The digests of the loss, on a batch of these shapes, and of the optimiser."""
        structure: Any = jax.tree.structure(self._batch)
        if len(shapes) != structure.num_leaves:
            shapes = _shapes_of(self._batch)
        programs: dict[str, Any] = {"libraries": computation.library_versions(), "batch": shapes}
        if self._has_own_code:
            batch = structure.unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)
            programs["loss"] = computation.loss_digest(self._recipe, batch)
        if self._own_optimizer:
            programs["optimizer"] = computation.optimizer_digest(self._recipe)
        return programs

    def _beginning(self) -> dict[str, Any]:
        """The first weights, and what the loss and the optimiser give at first."""
        params = self._params()
        beginning = {"checksum": f"{checksum(params):08x}", "sketch": _sketch(params)}
        return beginning | self._first_numbers(with_loss=True)

    def _first_numbers(self, with_loss: bool) -> dict[str, Any]:
        recipe = self._recipe
        conditions = checksum(self._batch), recipe.accumulate, recipe.dtype, recipe.kernel
        numbers: dict[str, Any] = {"conditions": ", ".join(map(str, conditions))}
        if self._has_own_code and with_loss:
            numbers["loss"] = computation.first_loss(recipe, self._batch)
        if self._own_optimizer:
            numbers["optimizer"] = computation.first_updates(recipe)
        return numbers

    def _is_first(self, start: dict[str, Any], trained_statistics: list[str]) -> bool:
        """Another device, or another JAX, draws the same weights with other rounding."""
        parts = self._recipe.parts
        weights = parts.arrays(parts.params + trained_statistics)
        if start["checksum"] == f"{checksum(weights):08x}":
            return True
        saved, now = np.array(start.get("sketch", [])), np.array(_sketch(weights))
        return saved.shape == now.shape and bool((abs(saved - now) <= 2e-6 * now[:, :1]).all())

    def _check(self, saved: Description, now: Description, is_first: bool) -> dict[str, Any]:
        """Refuses a changed setting or computation. Returns this run's programs."""
        parts, folder = self._recipe.parts, self._checkpoints.folder
        for name in (f"model.{path}" for path in parts.state):  # an earlier loss kept it fixed
            if name in saved["required"]:
                saved["required"][name] = saved["required"][name].partition(FIXED_AT)[0]
        changes = changed_settings(saved, now)
        are_own_losses = "None" not in (saved["required"]["loss"], now["required"]["loss"])
        renamed = changes.pop("loss", None) if are_own_losses else None
        refuse_changes(list(changes.values()), folder)

        before = saved.get("programs", {})
        programs = self._programs(before.get("batch", []))
        if before.get("libraries") == programs["libraries"]:
            is_same = {name: before.get(name) == programs.get(name) for name in _SUBJECTS}
        else:
            is_same = self._same_numbers(saved["start"], is_first)
            # The same digest settles it, whatever else was upgraded.
            is_same |= {
                name: True for name in _SUBJECTS if before.get(name, 0) == programs.get(name)
            }
        if renamed and "loss" not in is_same:  # nothing else is known of the old one
            refuse_changes([renamed], folder)
        changed = [f"{_SUBJECTS[name]} has changed" for name, same in is_same.items() if not same]
        refuse_changes(changed, folder)
        return programs

    def _same_numbers(self, saved: dict[str, Any], is_first: bool) -> dict[str, bool]:
        """Whether the loss and the optimiser give the same, for each that can be compared."""
        if "conditions" not in saved:
            return {}
        now = self._first_numbers(with_loss=is_first)
        if now["conditions"] != saved["conditions"]:
            now.pop("loss", None)
        tolerance = 1e-4 if self._recipe.layout.device.platform == "cpu" else 2e-2
        tolerance = 2e-2 if self._recipe.dtype == jax.numpy.bfloat16 else tolerance
        return {
            name: np.allclose(saved[name], now[name], rtol=tolerance, atol=0, equal_nan=True)
            for name in _SUBJECTS
            if saved.get(name) and now.get(name)
        }

    def _restored(self, record: dict[str, Any], status: Status) -> Carry:
        recipe, step = self._recipe, record["step"]
        if step > status.steps:
            raise ValueError(
                f"{self._checkpoints.folder} is already at step {step}, past steps={status.steps}. "
                "steps counts from the start of the first run."
            )
        blank = saved_part(recipe.blank)
        blank["state"] = {
            path: it for path, it in blank["state"].items() if _has_state(record, path)
        }
        saved = self._checkpoints.restore(record, blank, record.get("unused", ()))
        state = recipe.placed(recipe.parts.state) | saved["state"]
        status.losses, status.metrics = record["losses"], record["metrics"]
        status.validation_losses = dict(record["validation_losses"])
        for name, pairs in record["validation_metrics"].items():
            status.validation_metrics[name] = dict(pairs)
        status.setup += f", resumed at step {step:,}"
        return recipe.start(Weights(saved["params"], state), saved["optimizer"])


def _has_state(record: dict[str, Any], path: str) -> bool:
    return f"['state'][{path!r}]" in record["arrays"]


def _shapes_of(batch: Any) -> list[Any]:
    return [[list(array.shape), array.dtype.name] for array in jax.tree.leaves(batch)]


def _sketch(weights: Arrays) -> list[list[float]]:
    """Each array's norm, and its product with a fixed vector. Any edit moves one of them."""
    sketch, wave = [], np.cos(np.arange(2**20))
    for array in jax.tree.leaves(weights):
        values = copy_to_host(array).ravel()
        norm_squared = product = 0.0
        for start in range(0, len(values), len(wave)):  # in pieces, since float64 takes memory
            piece = values[start : start + len(wave)].real.astype(np.float64)
            norm_squared += piece @ piece
            product += piece @ wave[: len(piece)]
        sketch.append([math.sqrt(norm_squared), float(product)])
    return sketch
