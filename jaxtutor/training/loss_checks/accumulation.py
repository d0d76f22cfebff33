"""Checks that the gradients of a batch's microbatches average to the gradient of the whole batch.

They do if the loss is a mean over rows that do not affect each other. To find out, the loss is
traced twice, the second time with twice as many rows. An axis whose size differs between the two
traces is a row axis.

This module uses four terms:

- A *total* is a value that is computed from all the rows, such as their sum. A loss may add totals
  up and scale them. It may not use them in any other way.
- A *normaliser* is an array of the batch whose total the loss divides by, as it does by the sum of
  a mask. The microbatches must then be weighed by that total.
- A *term* is one of the values that the loss adds up, and which comes from the model's output for
  the rows. Every term must be scaled by the same normalisers.
- The *growth* of an array says what happens to it if each row of the batch is given twice. It is
  multiplied by 2 ** growth. So a sum has growth 1, and a mean has growth 0.
"""

from collections.abc import Callable
from typing import Final, Literal, NoReturn

import jax
import numpy as np

from jaxtutor.data.batch_format import has_scored_mask
from jaxtutor.tracing.dataflow import Array, Operation, runs_along
from jaxtutor.tracing.jax_internals import primitive_names
from jaxtutor.training.loss_checks.loss_trace import LossTrace
from jaxtutor.tree.arrays import is_tracer

_Growth = int | Literal["zero"] | None
"""An array's growth, as defined above. None means that it is not known."""
_ZERO: Final = "zero"  # the growth of the number 0, which fits every other growth

_Term = frozenset[Array]
"""A term of the loss, described by the batch's arrays whose totals scale it."""

_PRODUCTS_AND_DIVISION = primitive_names.PRODUCTS | {primitive_names.DIVIDE}

_GIVE_A_COUNT = (
    "Return the mean, and say what it is the mean over, as in "
    '`return total / mask.sum(), {"count": mask.sum()}`.'
)


def check_accumulation(
    trace_with_rows: Callable[[int], LossTrace], rows: int, accumulate: int
) -> bool:
    """Refuses a loss whose gradient would change if a batch were split into microbatches.

    Args:
        trace_with_rows: Traces the loss on a microbatch with a given number of rows.
        rows: The number of rows in each real microbatch.
        accumulate: The number of microbatches, for the error message.

    Returns:
        Whether a microbatch counts for as many tokens as its "scored" mask marks, if the loss
        returns no "count". If not, all the microbatches count equally.
    """
    small_rows = max(rows, 2)  # JAX treats an axis of size 1 differently from all others
    try:
        small = trace_with_rows(small_rows)
        large = trace_with_rows(2 * small_rows)
    except Exception as error:
        _require_count(trace_with_rows(rows), accumulate, cause=error)
        return False
    if _outline(small) != _outline(large):
        _require_count(small, accumulate, cause=None)
        return False
    return _RowAnalysis(small, large, accumulate).check()


def refuse_mixed_rows(accumulate: int) -> NoReturn:
    """Raises the error for a loss in which one row of a batch affects another."""
    raise _refusal(
        accumulate,
        "its rows affect each other, as they do in a batch norm or in a contrastive loss. To save "
        "memory, use remat= or a smaller batch.",
    )


def _refusal(accumulate: int, problem: str) -> ValueError:
    return ValueError(
        f"accumulate={accumulate} must give the whole batch's update, but for this loss {problem}"
    )


def _outline(trace: LossTrace) -> list[tuple[str, int | None]]:
    """Returns the name of each operation, with the number of its steps if it is a loop."""
    outline = []
    for operation in trace.needed_for_value:
        ends_scan = operation.name == primitive_names.SCAN_OUTPUT
        loop_length = operation.settings["length"] if ends_scan else None
        outline.append((operation.name, loop_length))
    return outline


def _require_count(trace: LossTrace, accumulate: int, cause: Exception | None) -> None:
    """Refuses a loss that can't be analysed, unless it promises a mean by returning a "count"."""
    if trace.result.mean_over is None:
        problem = (
            "it loops over the rows, or takes only one size of batch, so that can't be checked."
        )
        raise _refusal(accumulate, f"{problem} {_GIVE_A_COUNT}") from cause


class _RowAnalysis:
    """Goes through the operations of the two traces side by side, and follows the rows."""

    def __init__(self, small: LossTrace, large: LossTrace, accumulate: int) -> None:
        self._trace = small
        self._accumulate = accumulate
        self._in_large: dict[Array, Array] = {}  # for each array of the small trace
        for operation, twin in zip(small.needed_for_value, large.needed_for_value, strict=True):
            self._in_large.update(zip(operation.inputs, twin.inputs, strict=False))
            self._in_large.update(zip(operation.outputs, twin.outputs, strict=False))

        self._totals: set[Array] = set()
        self._normalisers: set[Array] = set()
        self._growths: dict[Array, _Growth] = {}
        self._terms: dict[Array, set[_Term]] = {}  # the terms that each array adds up
        self._totalled: dict[Array, frozenset[Array]] = {}  # see `_totalled_batch_arrays`

    def check(self) -> bool:
        """Refuses the loss unless it is a mean. Returns what `check_accumulation` returns."""
        for operation in self._trace.needed_for_value:
            self._visit(operation)

        output = self._trace.result
        has_count = output.mean_over is not None
        if self._normalisers and not has_count and not self._is_normalised_by_scored():
            problem = "each microbatch would be divided by a total of its own, as under a mask."
            raise _refusal(self._accumulate, f"{problem} {_GIVE_A_COUNT}")

        if has_count:
            expected_term = self._trace.sources_of(output.mean_over)
        else:
            expected_term = frozenset(self._normalisers)
        if any(term != expected_term for term in self._terms.get(output.value, set())):
            problem = "its terms are not all means over the one thing that it counts."
            raise _refusal(self._accumulate, problem)

        growths_of_a_mean: list[_Growth] = [0, _ZERO]
        if has_count or self._normalisers:
            growths_of_a_mean.append(None)  # the count or the mask is evidence enough
        if self._growth(output.value) not in growths_of_a_mean:
            problem = "the value grows with the batch, as a sum does."
            raise _refusal(self._accumulate, f"{problem} {_GIVE_A_COUNT}")
        return bool(self._normalisers)

    def _is_normalised_by_scored(self) -> bool:
        batch = self._trace.batch
        return has_scored_mask(batch) and self._normalisers == {batch["scored"]}

    def _visit(self, operation: Operation) -> None:
        """Checks one operation, and records what is known about its outputs."""
        if self._mixes_rows(operation):
            refuse_mixed_rows(self._accumulate)

        # The other inputs of a scan's result are only what the scan carries from step to step.
        ends_scan = operation.name == primitive_names.SCAN_OUTPUT
        inputs = operation.inputs[:1] if ends_scan else operation.inputs
        input_totals = [array for array in inputs if array in self._totals]
        inputs_with_rows = [array for array in inputs if self._row_axes(array)]
        keeps_rows = any(self._row_axes(array) for array in operation.outputs)
        reduces_rows = bool(inputs_with_rows) and not keeps_rows

        # Rows that come from no input, such as those of `jnp.ones(rows)`, only make a constant.
        if reduces_rows and any(self._trace.sources_of(array) for array in inputs_with_rows):
            self._totals.update(operation.outputs)
            if operation.name not in primitive_names.SUMS:
                self._note_nonlinear_use(inputs_with_rows, affects_rows=True)
        elif input_totals and not keeps_rows:
            self._totals.update(operation.outputs)
        self._check_use_of_totals(operation, inputs, input_totals, keeps_rows)

        self._record_terms(operation, inputs)
        growth = _growth_of_output(operation, [self._growth(array) for array in inputs])
        if reduces_rows and operation.name in primitive_names.SUMS and isinstance(growth, int):
            growth += 1
        self._growths |= dict.fromkeys(operation.outputs, growth)

    def _row_axes(self, array: Array) -> list[int]:
        size_pairs = zip(array.shape, self._in_large[array].shape, strict=False)
        return [axis for axis, (small, large) in enumerate(size_pairs) if small != large]

    def _mixes_rows(self, operation: Operation) -> bool:
        """Returns whether an operation pairs rows up, drops some of them, or reorders them."""
        for array in operation.outputs:
            row_axes = self._row_axes(array)
            large_shape = self._in_large[array].shape
            if len(row_axes) > 1:
                return True
            if any(large_shape[axis] != 2 * array.shape[axis] for axis in row_axes):
                return True
        # An index along the rows, as in `logits[arange(rows), labels]`, picks from each row alone.
        if not operation.inputs or primitive_names.is_gather_or_scatter(operation.name):
            return False
        return not set(runs_along(operation)).isdisjoint(self._row_axes(operation.inputs[0]))

    def _check_use_of_totals(
        self, operation: Operation, inputs: list[Array], totals: list[Array], keeps_rows: bool
    ) -> None:
        """Looks at an operation that does more with some totals than add them up or scale them."""
        if not totals or (not keeps_rows and _is_linear_in(operation, inputs, totals)):
            return
        of_model = [total for total in totals if self._trace.depends_on_model(total)]
        of_batch = [total for total in totals if total not in of_model]
        self._note_nonlinear_use(of_batch, affects_rows=True)
        if of_model and (keeps_rows or not _is_linear_in(operation, inputs, of_model)):
            self._note_nonlinear_use(of_model, affects_rows=keeps_rows)

    def _note_nonlinear_use(self, arrays: list[Array], affects_rows: bool) -> None:
        """Deals with arrays whose rows are combined in another way than by a weighted sum.

        An array that comes only from the batch is a normaliser, which a "count" makes up for.
        Nothing makes up for one that comes from the model, so the loss is refused.
        """
        for array in arrays:
            if not self._trace.depends_on_model(array):
                self._normalisers |= self._trace.sources_of(array)
            elif affects_rows:
                refuse_mixed_rows(self._accumulate)
            else:
                problem = "the value is not a mean over the rows, but a function of such means."
                raise _refusal(self._accumulate, problem)

    def _record_terms(self, operation: Operation, inputs: list[Array]) -> None:
        """Records the terms that an operation's outputs add up, and which totals scale each."""
        terms: set[_Term] = set()
        totalled: frozenset[Array] = frozenset()
        for array in inputs:
            terms |= self._terms.get(array, set())
            totalled |= self._totalled_batch_arrays(array)

        gives_rows_of_model = any(
            self._row_axes(array) and self._trace.depends_on_model(array)
            for array in operation.outputs
        )
        if gives_rows_of_model and not terms:
            terms = {frozenset()}  # a new term, which nothing has scaled yet
        if operation.name in _PRODUCTS_AND_DIVISION:
            terms = {term | totalled for term in terms}

        for array in operation.outputs:
            self._terms[array] = terms
            if not self._trace.depends_on_model(array):
                self._totalled[array] = totalled

    def _totalled_batch_arrays(self, array: Array) -> frozenset[Array]:
        """Returns the batch's arrays whose totals went into an array that is not from the model."""
        if array in self._totals and not self._trace.depends_on_model(array):
            return self._trace.sources_of(array)
        return self._totalled.get(array, frozenset())

    def _growth(self, array: Array) -> _Growth:
        if array in self._growths:
            return self._growths[array]
        if not _is_constant_number(array):
            return 0
        # A constant such as `len(batch)` differs between the two traces.
        small = float(np.asarray(array.value))
        large = float(np.asarray(self._in_large[array].value))
        if small == 0 and large == 0:
            return _ZERO
        for growth in (0, 1, -1):
            if np.isclose(large, small * 2.0**growth, atol=0, equal_nan=True):
                return growth
        return None


def _is_constant_number(array: Array) -> bool:
    if array.value is None or array.shape != () or is_tracer(array.value):
        return False
    return any(jax.dtypes.issubdtype(array.dtype, kind) for kind in (np.floating, np.integer))


def _is_linear_in(operation: Operation, inputs: list[Array], totals: list[Array]) -> bool:
    """Returns whether an operation only adds up or scales those of its inputs that are `totals`."""
    if operation.name in primitive_names.PRODUCTS:
        total_factors = [array for array in inputs if array in totals]
        return len(total_factors) == 1
    if operation.name == primitive_names.DIVIDE:
        divisor = inputs[1]
        return divisor not in totals
    return operation.name in primitive_names.LINEAR


def _growth_of_output(operation: Operation, growths: list[_Growth]) -> _Growth:
    """Returns the growth of an operation's output, given the growth of each input."""
    name = operation.name
    if name in primitive_names.CHOICES:
        growths = growths[1:]  # the first input only chooses among the others
    elif name in primitive_names.LOOKUPS:
        growths = growths[:1]  # the other inputs are indices

    if name in primitive_names.LINEAR and set(growths) == {_ZERO}:
        return _ZERO
    if set(growths) <= {0, _ZERO}:
        return 0
    if name in primitive_names.COMPARISONS:
        return 0  # as when an index is checked against the number of rows
    if None in growths:
        return None
    if name in _PRODUCTS_AND_DIVISION:
        first, second = [growth if isinstance(growth, int) else 0 for growth in growths]
        return first - second if name == primitive_names.DIVIDE else first + second
    nonzero_growths = set(growths) - {_ZERO}
    if name in primitive_names.LINEAR and len(nonzero_growths) == 1:
        return nonzero_growths.pop()
    return None
