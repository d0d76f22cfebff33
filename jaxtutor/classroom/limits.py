"""The limits on a submission's size, time and memory. docs/formats.md lists them."""

import dataclasses

MB = 10**6

# What a student may hand in.
FILE_BYTES = 50 * MB  # one notebook with its outputs, or one other file
CODE_BYTES = 1 * MB  # the code in one notebook or module
BESIDE_BYTES = 200 * MB  # all the files that a student hands in beside a notebook
BESIDE_FILES = 2_000  # the number of those files
INNER_ZIP_BYTES = 200 * MB  # a student's zip inside the class's zip, which is read into memory

# What an instructor may give to the command.
UNPACKED_BYTES = 20_000 * MB  # the content of the class's zip
ENTRIES = 20_000  # the number of entries in a zip
SHEET_BYTES = 50 * MB  # a roster, after unpacking if it is a workbook

# What a notebook may do while it runs.
OUTPUT_BYTES = 10 * MB  # what it prints
RESULT_BYTES = 64 * MB  # one result that an answer returns
WRITTEN_BYTES = 1_000 * MB  # what it writes to its folder
CHECKS_IN_A_STATEMENT = 500  # calls of `jt.check`
RESTARTS = 50  # how often it is started again after a hang or a crash

# The time for a whole notebook, with its restarts, is the sum of three parts: NOTEBOOK_SECONDS,
# NOTEBOOK_TIMES times the limit for one statement, and twice that limit for each exercise.
NOTEBOOK_SECONDS = 300
NOTEBOOK_TIMES = 20
PATIENCE = 10  # on a busy machine, a time limit is stretched by at most this factor


@dataclasses.dataclass(frozen=True)
class Limits:
    """The time and memory that a notebook may use. An instructor can change both.

    Attributes:
        seconds: The time for one statement or one check.
        gigabytes: The memory for the whole notebook.
    """

    seconds: float = 60
    gigabytes: float = 4


def is_out_of_time(limit: float, elapsed: float, computed: float) -> bool:
    """Returns whether a statement or a check has used up its time.

    On a busy machine, code may wait a long time for a core. So only its time on a core counts,
    unless it computes so little that it must be sleeping.

    Args:
        limit: The seconds that are allowed.
        elapsed: The seconds that have passed on the clock.
        computed: The seconds that the code has spent on a core.
    """
    if elapsed <= limit:
        return False
    is_mostly_asleep = computed < elapsed / PATIENCE
    return computed > limit or is_mostly_asleep
