"""What the grader hands to a worker. It never holds a reference or an expected value."""

import dataclasses
import os
from collections.abc import Set
from pathlib import Path

from jaxtutor.classroom.intake.notebooks import Cell

AFTER_THE_LAST_STEP = -1
"""Stands for a step's index once the notebook has ended, and the last definitions are tried."""


@dataclasses.dataclass(frozen=True)
class Job:
    """One run of one notebook. With only the first five fields, it tries out the sandbox."""

    home: Path  # the only folder that the worker may write to
    start: Path  # the notebook's own folder, which is inside `home`
    compiled: Path  # JAX's cache, in which the worker can look up programs, but not list or add any
    private: list[Path]  # folders that stay closed even if they lie inside Python's installation
    is_confined: bool
    cells: list[Cell] = dataclasses.field(default_factory=list)
    exercises: list[str] = dataclasses.field(default_factory=list)
    functions: Set[str] = frozenset()  # the exercises whose answers are functions or classes
    demonstrations: Set[str] = frozenset()  # a fingerprint of each statement of the lesson's own
    is_other_version: bool = False  # whether the lesson's cells may be ones that are not known here
    checks: Path = Path(os.devnull, "none")  # a copy of the lesson's folder that has no secrets
    # For each exercise whose cases are plain data, their pickled arguments.
    cases: dict[str, bytes] = dataclasses.field(default_factory=dict)
    seed: int = 0
    left_out: Set[int] = frozenset()  # the steps that had to be stopped in earlier runs
    # In a run that only tests secret rules: the lesson's real folder, and other files they read.
    unsealed: list[Path] = dataclasses.field(default_factory=list)
