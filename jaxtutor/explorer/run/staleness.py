"""Notices when a cell has changed what the user's own layers compute.

Such a layer may read any variable of the notebook. So we don't look at the variables: we trace the
call again, and compare the two traces.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from jaxtutor.explorer.run.errors import error_text
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.system import jupyter_internals
from jaxtutor.system.jupyter import current_shell
from jaxtutor.tracing.compiling import runs_only_our_code
from jaxtutor.tracing.fingerprint import fingerprint_with_constants
from jaxtutor.tracing.jax_internals.jaxprs import NEEDS_VALUES


class StalenessCheck:
    """Says whether some models still compute what they did when it was made.

    Args:
        models: The edited model, and the one that it is compared with.
        model_input: What they are called with.
    """

    def __init__(self, models: Sequence[Any], model_input: ModelInput) -> None:
        self._models = models
        self._input = model_input
        self._cell_count = _count_of_run_cells()
        self._fingerprints: list[Hashable] | None = None

    def has_changed(self) -> bool:
        """Returns whether a cell may have changed the results since the last call.

        The first call makes the traces to compare with, so it should come before the next cell.
        """
        cell_count = _count_of_run_cells()
        has_run_a_cell = cell_count != self._cell_count
        if self._fingerprints is not None and not has_run_a_cell:
            return False

        users_models = [model for model in self._models if not runs_only_our_code(model)]
        old = self._fingerprints
        new = [_fingerprint_of_call(model, self._input) for model in users_models]
        self._fingerprints = new
        self._cell_count = cell_count
        return has_run_a_cell and (old or []) != new


def _count_of_run_cells() -> int:
    shell = current_shell()
    return len(jupyter_internals.sources_of_run_cells(shell)) if shell else 0


def _fingerprint_of_call(model: Any, model_input: ModelInput) -> Hashable:
    """Returns a value that is equal for two calls only if they compute the same."""
    try:
        copied_input = model_input.with_copied_arrays(np.ndarray)
        call = copied_input.as_function_of_arrays(model, trace_input=False)
        trace = jax.make_jaxpr(call.function())(*call.array_types)
    except NEEDS_VALUES:
        return object()  # it may branch on its values, so anything may have changed
    except Exception as error:
        return error_text(error)
    return fingerprint_with_constants(trace)
