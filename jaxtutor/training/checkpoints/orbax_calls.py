"""Everything that the trainer asks of Orbax.

Orbax is slow to import, so this module is imported only when a checkpoint is written or read.
"""

import asyncio
import dataclasses
import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers

_CHECKPOINTS_KEPT = 2


def write(path: Path, arrays: dict[str, jax.Array], record: Mapping[str, object]) -> None:
    """Writes one checkpoint. Orbax gives it its real name only when it is whole."""
    # To join the parts of an OCDBT store, Orbax uses its folder's name as a glob pattern.
    can_use_ocdbt = "[" not in str(path)
    handler = ocp.StandardCheckpointHandler(use_ocdbt=can_use_ocdbt)
    args = ocp.args.Composite(
        arrays=ocp.args.StandardSave(arrays), record=ocp.args.JsonSave(record)
    )
    with _checkpointer(handler, ocp.args.StandardSave) as checkpointer:
        checkpointer.save(path, args=args)


def read_arrays(
    path: Path, wanted: dict[str, jax.ShapeDtypeStruct], skips_some: bool
) -> dict[str, jax.Array]:
    """Reads the arrays of one checkpoint.

    Args:
        path: The checkpoint's folder.
        wanted: The shape, dtype and sharding to give each array, by its key in the checkpoint.
        skips_some: Whether the checkpoint may also hold arrays that are not wanted.
    """
    readers = ocp.type_handlers.create_type_handler_registry((jax.Array, _PatientArrayReader()))
    handler = ocp.PyTreeCheckpointHandler(type_handler_registry=readers)
    restore_args = ocp.checkpoint_utils.construct_restore_args(wanted)
    args = ocp.args.PyTreeRestore(wanted, restore_args=restore_args, partial_restore=skips_some)
    with _checkpointer(handler, ocp.args.PyTreeRestore) as checkpointer:
        return checkpointer.restore(path, args=ocp.args.Composite(arrays=args))["arrays"]


class _PatientArrayReader(ocp.type_handlers.ArrayHandler):
    """Reads arrays as Orbax does, but lets all the reads end before it raises the error of one.

    Orbax reads many arrays at once, and abandons the others when one fails. Each abandoned read
    would later print a traceback of its own, and together they would hide the real error.
    """

    async def deserialize(self, *args: Any, **kwargs: Any) -> Any:
        earlier_tasks = asyncio.all_tasks()
        try:
            return await super().deserialize(*args, **kwargs)
        except Exception:
            while unfinished_reads := asyncio.all_tasks() - earlier_tasks:
                await asyncio.gather(*unfinished_reads, return_exceptions=True)
            raise


def _checkpointer(arrays_handler: ocp.CheckpointHandler, args_class: type) -> ocp.Checkpointer:
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    registry.add("arrays", args_class, arrays_handler)
    return ocp.Checkpointer(ocp.CompositeCheckpointHandler(handler_registry=registry))


@dataclasses.dataclass
class _PolicyInput:
    """Describes a checkpoint to Orbax's policy, which reads only the step."""

    step: int
    time: datetime.datetime = datetime.datetime.min
    metrics: dict[str, Any] | None = None


def expired_steps(steps: list[int]) -> list[int]:
    """Returns those of a run's saved steps, given in order, that Orbax's policy does not keep.

    Orbax's `CheckpointManager` would apply the same policy, but it deletes an old checkpoint
    together with any file that the user has put in it.
    """
    policy = checkpoint_managers.LatestN(_CHECKPOINTS_KEPT)
    checkpoints = [_PolicyInput(step) for step in steps]
    decisions = policy.should_preserve(
        checkpoints, context=checkpoint_managers.PreservationContext()
    )
    return [step for step, is_kept in zip(steps, decisions, strict=True) if not is_kept]
