"""Writes and reads checkpoints with Orbax. The format is in docs/formats.md."""

import contextlib
import json
import os
import re
import shutil
import sys
import textwrap
import traceback
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from jaxtutor.training.sharding import agreed
from jaxtutor.tree.sharding import checksum

VERSION = 2
_KEPT = 2
_WHOLE = re.compile(r"step-(\d+)")
# Orbax's name for one that it is writing, and ours for one that is being removed.
_PARTIAL = re.compile(r"step-\d{8,}\.(orbax-checkpoint-tmp(-\d+)?|jaxtutor-removing)")
_PARTS = {"arrays", "record", "_CHECKPOINT_METADATA", "commit_success.txt"}


class Checkpoints:
    """A folder of them. Orbax writes each under another name, and renames it once it is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out. The system lets go of the lock if this one is killed."""
        if self.folder.is_file():
            raise NotADirectoryError(f"checkpoint_dir must be a folder: {self.folder} is a file.")
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            if jax.process_index() == 0:
                try:
                    stack.enter_context(filelock.FileLock(self.folder / ".lock", timeout=0))
                except filelock.Timeout:
                    raise BlockingIOError(
                        f"Another run is writing its checkpoints to {self.folder}. Stop it, or "
                        "use another folder."
                    ) from None
                self._remove_partial()
            yield

    def latest(self) -> dict[str, Any] | None:
        """The record of the newest checkpoint, if there is one."""
        step = max(self._steps(), default=0)
        if agreed(step) != step:
            raise OSError(
                f"The processes see different files in {self.folder}. They must share it."
            )
        if not step:
            return None
        with self._reading(step):
            record = self._record(step)
        if (version := record["version"]) > VERSION:
            raise ValueError(
                f"{self._path(step)} has format version {version}, and this jaxtutor reads up to "
                f"{VERSION}. Upgrade jaxtutor."
            )
        return record

    def _record(self, step: int) -> dict[str, Any]:
        record = json.loads((self._path(step) / "record" / "metadata").read_bytes())
        if record["version"] > VERSION:
            return record
        has_checksum = record["version"] > 1 or "checksum" in record
        if has_checksum and record["checksum"] != _checksum_of(record):
            raise ValueError("its record fails its checksum")
        if record["step"] != step:
            raise ValueError(f"it holds step {record['step']}")
        return record

    def restore(self, record: dict[str, Any], blank: Any, unused: Collection[str] = ()) -> Any:
        """The saved arrays, in the structure and on the devices that `blank` gives.

        `unused` names stored arrays that `blank` has no place for.
        """
        import orbax.checkpoint as ocp

        names, wanted, step = _names(blank), jax.tree.leaves(blank), record["step"]
        if odd := sorted({*names, *unused} ^ {*record["arrays"]}):
            raise ValueError(
                f"{self._path(step)} was written with another optimiser: only one of them has "
                f"{odd[0]}. Use the same one, or another checkpoint_dir."
            )
        slots = {name: str(index) for index, name in enumerate(record["arrays"])}
        request = {slots[name]: it for name, it in zip(names, wanted, strict=True) if it.size}
        with self._reading(step), _late_reads_hushed(), self._checkpointer() as checkpointer:
            if unused:  # Orbax reads all or nothing
                stored = checkpointer.metadata(self._path(step)).item_metadata["arrays"]
                for slot in (slots[name] for name in unused):
                    request[slot] = np.zeros(stored[slot].shape, stored[slot].dtype)
            args = ocp.args.Composite(arrays=ocp.args.StandardRestore(request))
            found = checkpointer.restore(self._path(step), args=args)["arrays"]
            for name, expected in zip(record["arrays"], record.get("checksums", ()), strict=False):
                if slots[name] in found and checksum(found[slots[name]]) != expected:
                    raise ValueError(f"the array {name} fails its checksum")
        arrays = (
            found[slots[name]] if it.size else jax.numpy.zeros_like(it)
            for name, it in zip(names, wanted, strict=True)
        )
        return jax.tree.unflatten(jax.tree.structure(blank), arrays)

    def save(self, step: int, arrays: Any, record: dict[str, Any]) -> None:
        import orbax.checkpoint as ocp

        # Arrays go by number, so that no key of a user's becomes the name of a file.
        numbered = {str(index): it for index, it in enumerate(jax.tree.leaves(arrays)) if it.size}
        record = {"version": VERSION, "step": step, "arrays": _names(arrays), **record}
        record["checksums"] = [checksum(array) for array in jax.tree.leaves(arrays)]
        record["checksum"] = _checksum_of(record)
        args = ocp.args.Composite(
            arrays=ocp.args.StandardSave(numbered), record=ocp.args.JsonSave(record)
        )
        try:
            with self._checkpointer() as checkpointer:
                checkpointer.save(self._path(step), args=args)
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            free = shutil.disk_usage(self.folder).free if self.folder.is_dir() else 0
            needed = sum(it.nbytes for it in numbered.values())
            earlier = max(self._steps(), default=None)
            raise OSError(
                f"Could not write the checkpoint of step {step} to {self.folder}: {_cause(error)}. "
                f"It takes about {needed / 1e6:,.1f} MB, and {free / 1e6:,.1f} MB are free. "
                + (f"The checkpoint of step {earlier} is whole." if earlier else "")
            ) from error
        finally:
            if jax.process_index() == 0:
                self._remove_old()
                self._remove_partial()

    def _checkpointer(self) -> Any:
        import orbax.checkpoint as ocp

        # To join the parts of an OCDBT store, Orbax globs their folder without escaping its name.
        arrays = ocp.StandardCheckpointHandler(use_ocdbt="[" not in str(self.folder))
        registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
        for kind in (ocp.args.StandardSave, ocp.args.StandardRestore):
            registry.add("arrays", kind, arrays)
        return ocp.Checkpointer(ocp.CompositeCheckpointHandler(handler_registry=registry))

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:08}"

    def _steps(self) -> list[int]:
        found = (_WHOLE.fullmatch(path.name) for path in self.folder.glob("step-*"))
        return sorted(int(it[1]) for it in found if it and it[0] == self._path(int(it[1])).name)

    def _remove_old(self) -> None:
        for step in filter(self._is_only_ours, self._steps()[:-_KEPT]):
            # It is renamed first, so that none is ever half there. Windows refuses that while
            # another program has a file open, and the next save tries again.
            with contextlib.suppress(PermissionError):
                self._path(step).rename(self._path(step).with_suffix(".jaxtutor-removing"))

    def _is_only_ours(self, step: int) -> bool:
        """False for a user's copy of another step, for a link, and for one with a file added."""
        path = self._path(step)
        try:
            is_ours = "description" in self._record(step)
        except (OSError, ValueError, KeyError, TypeError):
            return False
        return is_ours and not path.is_symlink() and {it.name for it in path.iterdir()} <= _PARTS

    def _remove_partial(self) -> None:
        for path in self.folder.glob("step-*"):
            if _PARTIAL.fullmatch(path.name):
                shutil.rmtree(path, ignore_errors=True)

    @contextlib.contextmanager
    def _reading(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            way_on = "go on from the one before" if len(self._steps()) > 1 else "start again"
            raise ValueError(
                f"{self._path(step)} is damaged or is not a checkpoint: {_cause(error)}. Move it "
                f"away to {way_on}."
            ) from error


@contextlib.contextmanager
def _late_reads_hushed() -> Iterator[None]:
    """At the first bad read Orbax abandons the others, and each of them prints a traceback.

    They end in other threads or when they are collected, so after a failure the hook stays.
    """
    usual = sys.unraisablehook

    def hook(report: Any) -> None:
        frames = traceback.walk_tb(report.exc_traceback)
        in_orbax = any(it.f_globals.get("__name__", "").startswith("orbax.") for it, _ in frames)
        if not (in_orbax or str(report.exc_value) == "Event loop is closed"):
            usual(report)

    sys.unraisablehook = hook
    yield
    sys.unraisablehook = usual


def _checksum_of(record: dict[str, Any]) -> int:
    content = {key: value for key, value in record.items() if key != "checksum"}
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _names(tree: Any) -> list[str]:
    return [jax.tree_util.keystr(keys) for keys, _ in jax.tree.leaves_with_path(tree)]


def _cause(error: BaseException) -> str:
    """The system's own words, out of TensorStore's page of them."""
    while error.__cause__:
        error = error.__cause__
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(code[1]))
    return textwrap.shorten(str(error).partition("\n")[0], 300) or type(error).__name__
