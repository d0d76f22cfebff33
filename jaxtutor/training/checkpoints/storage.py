"""Manages a folder of checkpoints: locks it, writes and reads checkpoints, and deletes old ones."""

import contextlib
import json
import os
import re
import shutil
import textwrap
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import jax.numpy as jnp

from jaxtutor.system.files import write_bytes_atomically
from jaxtutor.training.checkpoints.record import (
    FORMAT_VERSION,
    CheckpointRecord,
    RunHistory,
    RunProgress,
    record_checksum,
)
from jaxtutor.training.sharding import broadcast_from_first_process
from jaxtutor.tree.partition import partition
from jaxtutor.tree.sharding import checksum

_WHOLE_CHECKPOINT = re.compile(r"step-(\d+)")
# Orbax's name for a checkpoint that it is writing, and our name for one that we are deleting.
_PARTIAL_CHECKPOINT = re.compile(r"step-\d{8,}\.(orbax-checkpoint-tmp(-\d+)?|jaxtutor-removing)")
_CONTENTS_OF_CHECKPOINT = {"arrays", "record", "_CHECKPOINT_METADATA", "commit_success.txt"}
_LONGEST_CAUSE = 300  # characters


class CheckpointFolder:
    """The `checkpoint_dir` of a run. Each checkpoint is a folder in it, such as step-00000250."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder, and keeps other runs out of it until the `with` block ends.

        If this process is killed, the operating system releases the lock.
        """
        if self.path.is_file():
            raise NotADirectoryError(f"checkpoint_dir must be a folder: {self.path} is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            if jax.process_index() == 0:
                try:
                    held.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
                except filelock.Timeout:
                    raise BlockingIOError(
                        f"Another run is writing its checkpoints to {self.path}. Stop it, or "
                        "use another folder."
                    ) from None
                self._delete_partial_checkpoints()
            yield

    def latest_record(self) -> CheckpointRecord | None:
        """Returns the record of the newest checkpoint, or None if there is no checkpoint."""
        step = max(self._saved_steps(), default=0)
        if broadcast_from_first_process(step) != step:
            raise OSError(f"The processes see different files in {self.path}. They must share it.")
        if step == 0:
            return None
        with self._reporting_damage(step):
            record = self._read_record(step)
        if record["version"] > FORMAT_VERSION:
            raise ValueError(
                f"{self._path_of(step)} has format version {record['version']}, and this jaxtutor "
                f"reads up to {FORMAT_VERSION}. Upgrade jaxtutor."
            )
        return record

    def restore(self, record: CheckpointRecord, abstract: Any, unused: Collection[str] = ()) -> Any:
        """Reads the arrays of a checkpoint.

        Args:
            record: The checkpoint's record.
            abstract: A pytree that gives the shape, dtype and sharding of each array to read.
            unused: The names of the stored arrays that have no place in `abstract`.

        Returns:
            A pytree like `abstract`, which holds the stored arrays.
        """
        from jaxtutor.training.checkpoints import orbax_calls

        step = record["step"]
        names = _array_names(abstract)
        unmatched = sorted({*names, *unused}.symmetric_difference(record["arrays"]))
        if unmatched:
            raise ValueError(
                f"{self._path_of(step)} was written with another optimiser: only one of them has "
                f"{unmatched[0]}. Use the same one, or another checkpoint_dir."
            )

        shapes, skeleton = partition(abstract)
        key_of = {name: str(number) for number, name in enumerate(record["arrays"])}
        shape_at = {key_of[name]: shape for name, shape in zip(names, shapes, strict=True)}
        wanted = {key: shape for key, shape in shape_at.items() if shape.size > 0}
        with self._reporting_damage(step):
            found = orbax_calls.read_arrays(self._path_of(step), wanted, skips_some=bool(unused))
            for name, expected in zip(record["arrays"], record.get("checksums", ()), strict=False):
                if key_of[name] in found and checksum(found[key_of[name]]) != expected:
                    raise ValueError(f"the array {name} fails its checksum")
        return skeleton.combine(
            found[key] if key in wanted else jnp.zeros_like(shape)
            for key, shape in shape_at.items()
        )

    def save(self, step: int, tree: Any, progress: RunProgress) -> None:
        """Writes a pytree of arrays and a run's progress, and then deletes old checkpoints."""
        from jaxtutor.training.checkpoints import orbax_calls

        arrays = jax.tree.leaves(tree)
        record: CheckpointRecord = {
            "version": FORMAT_VERSION,
            "step": step,
            "arrays": _array_names(tree),
            **progress,
            "checksums": [checksum(array) for array in arrays],
        }
        record["checksum"] = record_checksum(record)
        # Arrays are stored by number, so that a key in the user's model never names a file.
        # Orbax can't store an empty array, so `restore` makes those anew.
        numbered = {str(number): array for number, array in enumerate(arrays) if array.size > 0}
        try:
            orbax_calls.write(self._path_of(step), numbered, record)
        except Exception as error:  # not only OSError: a full disk is reported as a ValueError
            bytes_needed = sum(array.nbytes for array in arrays)
            raise OSError(self._explain_failed_save(step, error, bytes_needed)) from error
        finally:
            if jax.process_index() == 0:
                self._delete_checkpoints(orbax_calls.expired_steps(self._saved_steps()))

    def replace_history(self, step: int, history: RunHistory) -> None:
        """Gives a checkpoint a newer history of the same steps, and leaves its arrays alone."""
        if jax.process_index() != 0:
            return
        saved = self._read_record(step)
        if saved["version"] != FORMAT_VERSION:
            return  # an older format has no place for some of it
        record: CheckpointRecord = {**saved, **history}
        record["checksum"] = record_checksum(record)
        if record["checksum"] != saved["checksum"]:
            content = json.dumps(record).encode()
            write_bytes_atomically(self._path_of_record(step), content, durable=True)

    def _explain_failed_save(self, step: int, error: Exception, bytes_needed: int) -> str:
        bytes_free = shutil.disk_usage(self.path).free if self.path.is_dir() else 0
        message = (
            f"Could not write the checkpoint of step {step} to {self.path}: {_short_cause(error)}. "
            f"It takes about {bytes_needed / 1e6:,.1f} MB, and {bytes_free / 1e6:,.1f} MB are free."
        )
        if saved_steps := self._saved_steps():
            message += f" The checkpoint of step {saved_steps[-1]} is whole."
        return message

    def _path_of(self, step: int) -> Path:
        return self.path / f"step-{step:08}"

    def _path_of_record(self, step: int) -> Path:
        return self._path_of(step) / "record" / "metadata"

    def _saved_steps(self) -> list[int]:
        """Returns the steps of the whole checkpoints, in order."""
        steps = []
        for path in self.path.glob("step-*"):
            match = _WHOLE_CHECKPOINT.fullmatch(path.name)
            if match and path.name == self._path_of(int(match[1])).name:  # and not "step-1"
                steps.append(int(match[1]))
        return sorted(steps)

    def _read_record(self, step: int) -> CheckpointRecord:
        record = json.loads(self._path_of_record(step).read_bytes())
        if record["version"] > FORMAT_VERSION:
            return record  # we don't know how to check it
        has_checksum = record["version"] > 1 or "checksum" in record
        if has_checksum and record["checksum"] != record_checksum(record):
            raise ValueError("its record fails its checksum")
        if record["step"] != step:
            raise ValueError(f"it holds step {record['step']}")
        return record

    def _delete_checkpoints(self, steps: list[int]) -> None:
        """Deletes the checkpoints of these steps, except any that the user has touched."""
        for step in steps:
            if not self._holds_only_what_we_wrote(step):
                continue
            # It is renamed first, so that a half-deleted checkpoint never looks whole. Windows
            # refuses that while another program has a file open. The next save tries again.
            with contextlib.suppress(PermissionError):
                path = self._path_of(step)
                path.rename(path.with_suffix(".jaxtutor-removing"))
        self._delete_partial_checkpoints()

    def _holds_only_what_we_wrote(self, step: int) -> bool:
        """Returns False for a link, a copy of another step, or a checkpoint with a file added."""
        try:
            record = self._read_record(step)
        except (OSError, ValueError, KeyError, TypeError):
            return False
        path = self._path_of(step)
        if "description" not in record or path.is_symlink():
            return False
        return {child.name for child in path.iterdir()} <= _CONTENTS_OF_CHECKPOINT

    def _delete_partial_checkpoints(self) -> None:
        for path in self.path.glob("step-*"):
            if _PARTIAL_CHECKPOINT.fullmatch(path.name):
                shutil.rmtree(path, ignore_errors=True)

    @contextlib.contextmanager
    def _reporting_damage(self, step: int) -> Iterator[None]:
        """Turns any error in reading a checkpoint into one that says how to go on."""
        try:
            yield
        except Exception as error:
            has_earlier = len(self._saved_steps()) > 1
            next_move = "go on from the one before" if has_earlier else "start again"
            raise ValueError(
                f"{self._path_of(step)} is damaged or is not a checkpoint: {_short_cause(error)}. "
                f"Move it away to {next_move}."
            ) from error


def _array_names(tree: Any) -> list[str]:
    return [jax.tree_util.keystr(keys) for keys, _ in jax.tree.leaves_with_path(tree)]


def _short_cause(error: BaseException) -> str:
    """Returns an error's cause in one line. TensorStore, which Orbax uses, gives a whole page."""
    while error.__cause__:
        error = error.__cause__
    if system_error := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(system_error[1]))
    first_line = str(error).partition("\n")[0]
    return textwrap.shorten(first_line, _LONGEST_CAUSE) or type(error).__name__
