"""Trains any pytree. By default it is a language model, which learns to predict the next token."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxtutor import nn
from jaxtutor.data.batches import Feed, Text, rows_of
from jaxtutor.nn.stack import stacks_above
from jaxtutor.training import hardware
from jaxtutor.training.checkpoints.resuming import Resumer, Start
from jaxtutor.training.checkpoints.storage import Checkpoints
from jaxtutor.training.display.choosing import open_display
from jaxtutor.training.display.samples import Writer
from jaxtutor.training.display.status import Status
from jaxtutor.training.evaluation import Evaluation, Evaluator
from jaxtutor.training.inspection import fitted_to_its_loss
from jaxtutor.training.loop import Loop, Run
from jaxtutor.training.model_arrays import Parts
from jaxtutor.training.objective import LossFunction
from jaxtutor.training.sharding import Layout
from jaxtutor.training.sources import HeldOut, Sources, check_same_vocabulary
from jaxtutor.training.step import Recipe
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.counting import count_params
from jaxtutor.tree.select import Where
from jaxtutor.tree.sharding import no_mesh
from jaxtutor.tree.walk import Place, type_name
from jaxtutor.validation import check_count


def train(
    model: Any,
    data: Any,
    steps: int = 2000,
    batch: int = 12,
    optimizer: optax.GradientTransformation | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    seed: int = 0,
    *,
    learning_rate: float | None = None,
    loss: LossFunction | None = None,
    context: int | None = None,
    validation: Any = None,
    evaluate_every: int = 250,
    checkpoint_every: int = 250,
    accumulate: int = 1,
    precision: str | None = None,
    remat: bool | Where = False,
    layout: str | Mapping[str, int] | None = None,
    show: bool = True,
    on_step: Callable[[int, dict[str, float]], object] | None = None,
    weights_from_checkpoint: bool = False,
) -> Run:
    """Trains a copy of the model, and returns it with its losses. Interrupting returns it early.

    `data` is a `TextData`, which gives `batch` random windows of `context` tokens at each step, or
    any iterable of batches. `validation` holds batches to evaluate on, in place of the text's
    last tenth.

    `loss(model, batch)` gives the mean over the batch's rows, or `(mean, aux)`. `aux` is a dict of
    metrics, and may also have the mean's "count" and the model's new "state". Parameters named
    `key` and `training` are filled in. `on_step(step, numbers)` is told of every step.

    The default optimiser is AdamW with clipping, and with warm-up and cosine decay around
    `learning_rate`. With a `checkpoint_dir`, the same call goes on from where the last one stopped.
    Other starting weights are refused, unless `weights_from_checkpoint` says to ignore them.

    To save memory, `accumulate` takes each batch in that many pieces, `precision="bfloat16"`
    computes in half the bits, and `remat` recomputes each block for its gradient. `layout` shares
    the work among devices: "data", "fsdp", "tensor", or a mix such as {"data": 2, "tensor": 4}.

    >>> def squared_error(line, batch):
    ...     x, y = batch
    ...     return jnp.mean((line["slope"] * x - y) ** 2)
    >>> points = jnp.array([1.0, 2.0]), jnp.array([3.0, 6.0])
    >>> line = {"slope": jnp.zeros(())}
    >>> run = jt.train(line, [points], 200, loss=squared_error, learning_rate=0.1, show=False)
    >>> round(run.model["slope"].item(), 1)
    3.0
    """
    counts = {"evaluate_every": evaluate_every, "checkpoint_every": checkpoint_every}
    for name, count in {"steps": steps, "accumulate": accumulate, **counts}.items():
        check_count(name, count)
    check_count("seed", seed, least=0)
    if not (on_step is None or callable(on_step)):
        raise TypeError(f"on_step is a function of (step, numbers), not {on_step!r}.")
    with no_mesh(), contextlib.ExitStack() as stack:
        sources, parts = Sources(model, loss, batch, context), Parts(model)
        source = sources.training(data, seed)
        rows = _rows_at_once(source.first, accumulate)
        devices = Layout.choose(layout, rows, count_params(model))
        dtype = _dtype(precision, model, devices)
        rate = _learning_rate(learning_rate, optimizer, model)
        recipe = Recipe(
            parts,
            sources.loss,
            optimizer,
            devices,
            accumulate,
            dtype,
            _blocks(model) if remat is True else None if remat is False else remat,
            hardware.attention_kernel(devices.device, dtype),
        )
        recipe = fitted_to_its_loss(recipe, source.first)
        parts.warn_of_untrained()
        if rate:  # only now is it known which arrays are parameters
            recipe = dataclasses.replace(recipe, optimizer=_default_optimizer(parts, rate, steps))
        is_text = isinstance(source.first, dict) and "scored" in source.first
        status = Status(steps, _setup(recipe), "tokens" if is_text else "examples")

        validation = data if validation is None and isinstance(source, Text) else validation
        validate = None
        if validation is not None:
            check_same_vocabulary(data, validation)
            evaluator = Evaluator(sources.loss, parts.original)
            validate = _validator(evaluator, sources.held_out(validation, "validation"), devices)
            evaluator.check(parts.original, source.first)

        checkpoints, start = None, Start()
        if checkpoint_dir is not None:
            checkpoints = Checkpoints(Path(checkpoint_dir).expanduser().resolve())
            stack.enter_context(checkpoints.claimed())
            arguments: dict[str, Any] = {"seed": seed, "loss": loss, "the learning rate": rate}
            arguments |= {"steps, which the default schedule spans,": steps} if rate else {}
            arguments |= {"precision": str(dtype)} if precision is not None else {}
            if isinstance(source, Text):
                arguments |= {"batch": batch, "context": source.context}
                arguments |= {"the text's fingerprint": data.fingerprint[:12]}
            resumer = Resumer(recipe, checkpoints, source.first, own_optimizer=not rate)
            start = resumer.start(arguments, status, any_weights=weights_from_checkpoint)

        loop = Loop(
            recipe,
            start.carry or recipe.start(),
            Feed(source.after(status.step, start.position)),
            status,
            np.uint32(seed % 2**32),
            validate,
            evaluate_every,
            checkpoints,
            checkpoint_every,
            start.description,
            on_step,
        )
        if show and jax.process_index() == 0:
            loop.display = open_display()
            can_write = isinstance(source, Text) and loss is None and jax.process_count() == 1
            if can_write and loop.display.shows_samples:
                window = source.first["scored"].shape[1]
                loop.writer = Writer(data, window, can_shorten=bool(find_transformer(model)))
                status.prompt = loop.writer.prompt
        return loop.run()


def evaluate(
    model: Any,
    data: Any,
    batch: int = 12,
    *,
    loss: LossFunction | None = None,
    context: int | None = None,
) -> float:
    """The mean loss on all of a text's held-out tenth, or on some batches, under `jt.inference`.

    >>> data = jt.TextData.from_text("".join(map(chr, range(65))) * 10)
    >>> round(jt.evaluate(model, data))  # an untrained model guesses among 65 tokens: ln 65 = 4.2
    4
    """
    sources = Sources(model, loss, batch, context)
    batches = sources.held_out(data, "data", most=None)(False)
    return Evaluator(sources.loss, model).mean(model, batches).loss


def _validator(
    evaluator: Evaluator, held_out: HeldOut, layout: Layout
) -> Callable[[Any, bool], Evaluation]:
    return lambda model, quickly: evaluator.mean(model, held_out(quickly), layout.put_batch)


def _rows_at_once(batch: Any, accumulate: int) -> int:
    sizes = {len(leaf) for leaf in jax.tree.leaves(batch) if leaf.ndim}
    if accumulate > 1 and (len(sizes) != 1 or rows_of(batch) % accumulate):
        raise ValueError(
            f"accumulate={accumulate} takes each batch in that many equal pieces, but a batch has "
            f"{' and '.join(map(str, sorted(sizes))) or 'no'} rows."
        )
    return rows_of(batch) // accumulate


def _dtype(precision: Any, model: Any, layout: Layout) -> Any:
    if precision is None:  # other models may not be written with 8 bits of precision in mind
        is_fast = find_transformer(model) and hardware.has_fast_bfloat16(layout.device)
        return jnp.dtype("bfloat16") if is_fast else None
    if precision not in ("float32", "bfloat16", jnp.float32, jnp.bfloat16):
        raise ValueError(f"precision is 'float32' or 'bfloat16', not {precision!r}.")
    return jnp.dtype(precision)


def _blocks(model: Any) -> Where:
    """The layers of the outermost Sequential or Stack."""
    lists = [at for at in Place(model).walk() if isinstance(at.node, nn.Sequential | nn.Stack)]
    if not lists:
        raise ValueError(
            "remat=True looks for an nn.Sequential or nn.Stack of blocks, and the model has none. "
            "Name the layers to recompute, as in remat='layers.*'."
        )
    return f"{min(lists, key=lambda at: len(at.address)).bare_path}.*".removeprefix(".")


def _setup(recipe: Recipe) -> str:
    is_fused = recipe.kernel and find_transformer(recipe.parts.original)
    kernel = f"{recipe.kernel} attention" if is_fused else None
    return ", ".join(str(it) for it in (recipe.layout, recipe.dtype, kernel) if it is not None)


def _learning_rate(rate: Any, optimizer: Any, model: Any) -> float | None:
    """The peak rate of the default optimiser, or None if another is given."""
    if optimizer is not None:
        if not hasattr(optimizer, "update"):
            raise TypeError(f"optimizer must be one such as optax.adamw(1e-3), not {optimizer!r}.")
        if rate is not None:
            raise ValueError("learning_rate is for the default optimiser. Yours has its own.")
        return None
    if rate is None:  # in a wider model, more updates add up in each unit
        transformer = find_transformer(model)
        return 3e-3 * min(1, 128 / transformer.config.width) if transformer else 3e-3
    if callable(rate) or isinstance(rate, str) or not 0 < rate < np.inf:
        raise ValueError(
            f"learning_rate must be a number above 0, not {rate!r}. For a schedule of your own, "
            "pass optimizer=optax.adamw(schedule)."
        )
    return float(rate)


def _default_optimizer(parts: Parts, peak: float, steps: int) -> optax.GradientTransformation:
    warmup = min(100, steps // 10)
    schedule = optax.warmup_cosine_decay_schedule(peak / 10, peak, warmup, steps, peak / 10)

    def is_matrix(place: Place) -> bool:
        layers = [up.node for up in place.ancestors() if callable(up.node)]
        is_norm = bool(layers) and type_name(layers[0]).endswith("Norm")
        is_bias = place.path.removesuffix(".value").endswith(("bias", "scale"))
        axes = [size for size in place.node.shape[len(stacks_above(place)) :] if size > 1]
        return len(axes) >= 2 and not (is_norm or is_bias)

    decayed = {path: is_matrix(parts.places[path]) for path in parts.params}
    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(schedule, b2=0.99, weight_decay=0.1, mask=decayed),
    )
