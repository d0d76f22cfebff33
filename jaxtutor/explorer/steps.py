"""Records a run's requests in order, with the values that went each way."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.effects import Request, State
from jaxtutor.explorer.outline import Outline
from jaxtutor.explorer.row import brief
from jaxtutor.explorer.run import Input, error_text
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.node import static
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import Place

MAX_STEPS = 2000
MAX_KEPT = 2**14
"""Of a larger array, such as a tied table, only the first few values come to the host."""


@dataclasses.dataclass(frozen=True)
class Value:
    way: str  # "sent" or "got"
    type: str
    first: str = ""
    array: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Step:
    row: str
    operation: str
    values: list[Value]


@functools.cache
def _witnessed(kind: Any) -> type:
    """A subclass that reports its uses. A wrapper would move its path, and so change its keys."""

    def perform(self: Any, *args: Any, **options: Any) -> Any:
        result = kind.perform(self, *args, **options)
        sent = args[1:] if isinstance(self, State) else args  # the first is an index of our own
        self.witness(options.get("operation", ""), sent, result)
        return result

    body = {"__annotations__": {"witness": Any}, "__qualname__": f"Witnessed{id(kind)}"}
    witness = static(default=None, kw_only=True, repr=False)
    return type(kind.__name__, (kind,), {**body, "witness": witness, "perform": perform})


def _watched(request: Request, witness: Callable[..., None]) -> Request:
    copy: Request = object.__new__(_witnessed(cast(Any, type(request))))
    vars(copy).update(vars(request), witness=witness)
    return copy


def _sample(array: Any) -> Any:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    if array.size <= MAX_KEPT:
        return array
    return array[(*[0] * (array.ndim - 1), slice(5))]


def _first(sample: np.ndarray, size: int) -> str:
    values = sample.ravel()[:4].tolist()
    words = [f"{it:.3g}" if isinstance(it, float | complex) else str(it) for it in values]
    return ", ".join(words) + ", …" * (size > 4)


def _witness(steps: list[Step], row: str) -> Callable[..., None]:
    def witness(operation: str, sent: Any, got: Any) -> None:
        ways = {"sent": sent, "got": got}
        leaves = [(way, at.node) for way in ways for at in Place(ways[way]).leaves()]
        # Only text is kept of these, since the callback outlives their trace.
        notes = [
            (way, shape_text(it), math.prod(it.shape)) if is_array(it) else (way, brief(it), None)
            for way, it in leaves
        ]

        def record(*samples: Any) -> None:
            if len(steps) > MAX_STEPS:
                return
            values, rest = [], map(np.asarray, samples)
            for way, text, size in notes:
                if size is None:
                    values.append(Value(way, text))
                else:
                    sample = next(rest)
                    whole = sample if sample.size >= size > 4 else None  # or `first` says it all
                    values.append(Value(way, text, _first(sample, size), whole))
            steps.append(Step(row, operation, values))

        samples = [_sample(it) for _, it in leaves if is_array(it)]
        jax.debug.callback(record, *samples, ordered=True)

    return witness


class Steps:
    """One run. A request in a scan or a loop is a step at each turn."""

    def __init__(self, outline: Outline, given: Input) -> None:
        self._outline = outline
        self.steps: list[Step] = []
        self.error: str | None = None
        ids = {row.place: row.id for row in outline.rows.values() if row.role == "request"}
        model = rewrite(
            outline.tree,
            ids,
            lambda at, it: _watched(it, _witness(self.steps, ids[at])),
        )
        try:
            self._run(model, given)
        except Exception as error:
            self.error = error_text(error)
        jax.effects_barrier()

    def _run(self, model: Any, given: Input) -> None:
        staged = given.staged(model, inputs_too=True)
        function = staged.function()
        # Callbacks keep their order only within one compiled program, on one device.
        arrays = jax.device_put(staged.arrays, jax.local_devices()[0])
        try:
            given.trace(model)
            program = jax.jit(lambda *arrays: function(*arrays) and None).lower(*arrays).compile()
        except Exception:  # run as far as it goes, to show the steps before the failure
            given.to(model)
        else:
            program(*arrays)

    def to_json(self) -> dict[str, Any]:
        """This is `Steps` in extension/src/types.ts."""
        kept = self.steps[:MAX_STEPS]
        totals, seen = Counter(step.row for step in kept), Counter[str]()
        steps = []
        for step in kept:
            row = self._outline.rows[step.row]
            handler = self._outline.rows[row.handlers[0]]
            seen[row.id] += 1
            steps.append(
                {
                    "row": row.id,
                    "effect": row.effect,
                    "summary": step.operation or row.text,
                    "handlerRow": handler.id,
                    "handlerPath": handler.place.typed_path,
                    "useNumber": seen[row.id],
                    "useCount": totals[row.id],
                    "values": [
                        {
                            "direction": it.way,
                            "type": it.type,
                            "preview": it.first,
                            "hasArray": it.array is not None,
                        }
                        for it in step.values
                    ],
                }
            )
        return {"steps": steps, "error": self.error, "isTruncated": len(self.steps) > MAX_STEPS}
