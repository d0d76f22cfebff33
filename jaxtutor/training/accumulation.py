"""Decides whether the gradients of a batch's pieces add up to that of the whole batch.

They do if the loss is a mean over rows that never meet. The loss is traced at two sizes of batch,
and the axes that differ between the traces are the rows. A value that is computed from all the
rows is a *total*. A loss may add totals up and scale them, and nothing more.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np

from jaxtutor.tracing.dataflow import Array, Operation, runs_along
from jaxtutor.training.loss_trace import LossTrace

_SUMS = ("reduce_sum", "dot_general")
_PRODUCTS = ("mul", "dot_general")
_LINEAR = """
    add add_any broadcast_in_dim concatenate cond_output convert_element_type copy dynamic_slice
    gather neg real reduce_sum reshape scan_input scan_output select_n sharding_constraint slice
    split squeeze stack sub transpose unstack
"""
_ZERO = "zero"  # stands for a power, since zero grows as any other number does

_GIVE_A_COUNT = (
    "Return the mean, and say what it is the mean over, as in "
    '`return total / mask.sum(), {"count": mask.sum()}`.'
)
_MIXES_ROWS = (
    "its rows affect each other, as they do in a batch norm or in a contrastive loss. To save "
    "memory, use remat= or a smaller batch."
)


def weighs_by_scored(trace_for: Callable[[int], LossTrace], rows: int, accumulate: int) -> bool:
    """Refuses a loss that can't be taken in pieces of `rows` rows.

    Returns whether a piece that gives no count weighs as much as its "scored" mask marks.
    """
    size = max(rows, 2)  # JAX treats an axis of size 1 in its own way
    try:
        small, large = trace_for(size), trace_for(2 * size)
    except Exception as error:
        return _without_proof(trace_for(rows), accumulate, error)
    names = [[operation.name for operation in it.needed_for_value] for it in (small, large)]
    if names[0] != names[1] or _loop_lengths(small) != _loop_lengths(large):
        return _without_proof(small, accumulate, None)
    return _Analysis(small, large, accumulate).weighs_by_scored()


def _loop_lengths(trace: LossTrace) -> list[int]:
    return [it.settings["length"] for it in trace.needed_for_value if it.name == "scan_output"]


def _without_proof(trace: LossTrace, accumulate: int, cause: Exception | None) -> bool:
    """A count is the user's word that the loss is a mean."""
    if trace.result.weight is None:
        problem = (
            "it loops over the rows, or takes only one size of batch, so that can't be checked."
        )
        raise ValueError(f"{_refusal(accumulate, problem)} {_GIVE_A_COUNT}") from cause
    return False


def _refusal(accumulate: int, problem: str) -> str:
    return (
        f"accumulate={accumulate} must give the whole batch's update, but for this loss {problem}"
    )


def refuse_mixed_rows(accumulate: int) -> NoReturn:
    raise ValueError(_refusal(accumulate, _MIXES_ROWS))


class _Analysis:
    """Goes through the two traces side by side."""

    def __init__(self, small: LossTrace, large: LossTrace, accumulate: int) -> None:
        self._trace, self._accumulate = small, accumulate
        self._twin: dict[Array, Array] = {}
        for ours, theirs in zip(small.needed_for_value, large.needed_for_value, strict=True):
            self._twin.update(zip(ours.inputs, theirs.inputs, strict=False))
            self._twin.update(zip(ours.outputs, theirs.outputs, strict=False))
        self._totals: set[Array] = set()
        # An array is multiplied by 2 ** power if the batch is given twice over. None is unknown.
        self._powers: dict[Array, int | str | None] = {}
        self._normalisers: set[Array] = set()  # the batch's arrays that a total is divided by
        # For each term of a sum, those of them that it is divided by. A plain mean has none.
        self._terms: dict[Array, set[frozenset[Array]]] = {}
        self._marks: dict[Array, frozenset[Array]] = {}  # see `_mark_of`

    def weighs_by_scored(self) -> bool:
        for operation in self._trace.needed_for_value:
            self._visit(operation)
        value, batch = self._trace.result.value, self._trace.batch
        scored = batch.get("scored") if isinstance(batch, dict) else None
        is_counted = self._trace.result.weight is not None
        if self._normalisers and not is_counted and self._normalisers != {scored}:
            self._refuse("each piece would be divided by a total of its own, as under a mask.")
        counted = self._trace.sources.get(self._trace.result.weight, frozenset())
        expected = counted if is_counted else frozenset(self._normalisers)
        if self._terms.get(value, set()) - {expected}:
            problem = "its terms are not all means over the one thing that it counts."
            raise ValueError(_refusal(self._accumulate, problem))
        is_trusted = is_counted or bool(self._normalisers)
        if self._power(value) not in (0, _ZERO, *([None] if is_trusted else [])):
            self._refuse("the value grows with the batch, as a sum does.")
        return bool(self._normalisers)

    def _refuse(self, problem: str) -> NoReturn:
        raise ValueError(f"{_refusal(self._accumulate, problem)} {_GIVE_A_COUNT}")

    def _row_axes(self, array: Array) -> list[int]:
        sizes = enumerate(zip(array.shape, self._twin[array].shape, strict=False))
        return [axis for axis, (size, doubled) in sizes if size != doubled]

    def _visit(self, operation: Operation) -> None:
        # The other inputs of a scan's result are only what its steps carry.
        inputs = operation.inputs[:1] if operation.name == "scan_output" else operation.inputs
        totals = [array for array in inputs if array in self._totals]
        with_rows = [array for array in inputs if self._row_axes(array)]
        keeps_rows = any(self._row_axes(array) for array in operation.outputs)
        joins_rows = bool(with_rows) and not keeps_rows

        if self._moves_rows(operation):
            refuse_mixed_rows(self._accumulate)
        if joins_rows and any(self._trace.sources.get(array) for array in with_rows):
            self._totals.update(operation.outputs)
            if operation.name not in _SUMS:
                self._used_as_a_whole(with_rows)
        elif totals and not keeps_rows:
            self._totals.update(operation.outputs)
        if totals and (keeps_rows or not _is_linear(operation, inputs, totals)):
            free = [total for total in totals if not self._is_from_the_model(total)]
            rest = [total for total in totals if total not in free]
            self._used_as_a_whole(free)
            if rest and (keeps_rows or not _is_linear(operation, inputs, rest)):
                self._used_as_a_whole(rest, feeds_rows=keeps_rows)

        self._terms |= dict.fromkeys(operation.outputs, self._terms_of(operation, inputs))
        power = _power_of(operation, [self._power(array) for array in inputs])
        if joins_rows and isinstance(power, int) and operation.name in _SUMS:
            power += 1
        self._powers |= dict.fromkeys(operation.outputs, power)

    def _terms_of(self, operation: Operation, inputs: list[Array]) -> set[frozenset[Array]]:
        """A term comes from the model's rows. Scaling it by a total of the batch's marks it."""
        terms = set().union(*(self._terms.get(array, ()) for array in inputs))
        marks = frozenset().union(*(self._mark_of(array) for array in inputs))
        outputs = operation.outputs
        if not terms and any(self._row_axes(it) and self._is_from_the_model(it) for it in outputs):
            terms = {frozenset()}
        if operation.name in (*_PRODUCTS, "div"):
            terms = {term | marks for term in terms}
        self._marks |= {array: marks for array in outputs if not self._is_from_the_model(array)}
        return terms

    def _mark_of(self, array: Array) -> frozenset[Array]:
        """The batch's arrays whose totals went into this. Nothing from the model has a mark."""
        if array in self._totals and not self._is_from_the_model(array):
            return self._trace.sources[array]
        return self._marks.get(array, frozenset())

    def _moves_rows(self, operation: Operation) -> bool:
        for array in operation.outputs:
            axes, twin = self._row_axes(array), self._twin[array]
            if len(axes) > 1 or any(twin.shape[axis] != 2 * array.shape[axis] for axis in axes):
                return True
        # An index along the rows, as in `logits[arange(rows), labels]`, picks from each row alone.
        if not operation.inputs or operation.name.startswith(("gather", "scatter")):
            return False
        return bool(set(runs_along(operation)) & set(self._row_axes(operation.inputs[0])))

    def _is_from_the_model(self, array: Array) -> bool:
        return not self._trace.sources.get(array, frozenset()) <= self._trace.batch_arrays

    def _used_as_a_whole(self, arrays: list[Array], feeds_rows: bool = True) -> None:
        """A count makes up for such a use of the batch's own arrays, but not of the model's."""
        for array in arrays:
            if not self._is_from_the_model(array):
                self._normalisers |= self._trace.sources.get(array, frozenset())
            elif feeds_rows:
                refuse_mixed_rows(self._accumulate)
            else:
                problem = "the value is not a mean over the rows, but a function of such means."
                raise ValueError(_refusal(self._accumulate, problem))

    def _power(self, array: Array) -> int | str | None:
        if array in self._powers:
            return self._powers[array]
        if array.value is None or array.shape or not _is_plain_number(array):
            return 0
        number, doubled = np.asarray(array.value), np.asarray(self._twin[array].value)
        if number == doubled == 0:
            return _ZERO
        for power in (0, 1, -1):
            if np.isclose(float(doubled), float(number) * 2.0**power, atol=0, equal_nan=True):
                return power
        return None


def _is_plain_number(array: Array) -> bool:
    kinds = (np.floating, np.integer)
    is_number = any(jax.dtypes.issubdtype(array.dtype, kind) for kind in kinds)
    return is_number and not isinstance(array.value, jax.core.Tracer)


def _is_linear(operation: Operation, inputs: list[Array], totals: list[Array]) -> bool:
    """Whether an operation only adds up or scales these inputs."""
    if operation.name in _PRODUCTS:
        return sum(array in totals for array in inputs) == 1
    if operation.name == "div":
        return inputs[1] not in totals
    return operation.name in _LINEAR.split()


def _power_of(operation: Operation, powers: list[Any]) -> int | str | None:
    name = operation.name
    if name in ("select_n", "cond_output"):
        powers = powers[1:]
    elif name in ("gather", "dynamic_slice"):
        powers = powers[:1]
    if set(powers) <= {0, _ZERO}:
        is_zero = name in _LINEAR.split() and set(powers) == {_ZERO}
        return _ZERO if is_zero else 0
    if name in ("eq", "ne", "lt", "le", "gt", "ge"):
        return 0  # as when an index is checked against the number of rows
    if None in powers:
        return None
    if name in _PRODUCTS or name == "div":
        first, second = (0 if power == _ZERO else power for power in powers)
        return first - second if name == "div" else first + second
    alike = set(powers) - {_ZERO}
    return alike.pop() if name in _LINEAR.split() and len(alike) == 1 else None
