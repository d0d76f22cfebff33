"""How much a submission may ask of the grader. docs/formats.md lists these."""

import dataclasses

MB = 10**6

FILE_BYTES = 50 * MB  # a notebook, outputs and all, or a file beside it
CODE_BYTES = 1 * MB
BESIDE_BYTES = 200 * MB  # all the files that a student hands in beside a notebook
BESIDE_FILES = 2_000
INNER_ZIP_BYTES = 200 * MB  # it is read into memory
UNPACKED_BYTES = 20_000 * MB
ENTRIES = 20_000
SHEET_BYTES = 50 * MB  # a roster, unpacked if it is a workbook
OUTPUT_BYTES = 10 * MB
RESULT_BYTES = 64 * MB
WRITTEN_BYTES = 1_000 * MB  # what a notebook may write to its folder
CHECKS_IN_A_STATEMENT = 500
RESTARTS = 50
# A whole notebook, restarts included, gets these seconds, this many times a statement's limit, and
# twice that limit for each exercise.
NOTEBOOK_SECONDS, NOTEBOOK_TIMES = 300, 20
PATIENCE = 10  # the most that a busy machine can stretch a time limit


@dataclasses.dataclass(frozen=True)
class Limits:
    """What a notebook may use: the time for one statement or one check, and its memory."""

    seconds: float = 60
    gigabytes: float = 4


def is_out_of_time(limit: float, elapsed: float, computed: float) -> bool:
    """On a busy machine an answer gets its time on a core, unless it mostly sleeps or waits."""
    return elapsed > limit and (computed > limit or computed < elapsed / PATIENCE)
