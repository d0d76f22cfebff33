"""`jt.train` and `jt.evaluate`, which work on any pytree.

By default the pytree is taken to be a language model, which learns to predict the next token.
"""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import optax

from jaxtutor.data.batch_format import has_scored_mask
from jaxtutor.data.batches import BatchQueue, DataPosition, TextBatches, TrainingBatches
from jaxtutor.training import hardware
from jaxtutor.training.accumulation import rows_per_microbatch
from jaxtutor.training.batching import BatchMaker, check_same_vocabulary
from jaxtutor.training.checkpoints.resuming import Resumer
from jaxtutor.training.checkpoints.run_description import arguments_to_compare
from jaxtutor.training.checkpoints.saving import RunSaver
from jaxtutor.training.checkpoints.storage import CheckpointFolder
from jaxtutor.training.display.open_display import open_display
from jaxtutor.training.display.samples import SampleWriter
from jaxtutor.training.display.status import TrainingStatus
from jaxtutor.training.end_tokens import with_end_tokens_of
from jaxtutor.training.evaluation import Evaluator, Validator
from jaxtutor.training.loop import OnStep, Run, TrainingLoop
from jaxtutor.training.loss_checks.check_loss import check_loss
from jaxtutor.training.model_arrays import ModelArrays
from jaxtutor.training.objective import LossFunction
from jaxtutor.training.optimizer import choose_optimizer, peak_learning_rate
from jaxtutor.training.precision import choose_dtype
from jaxtutor.training.remat import layers_to_recompute
from jaxtutor.training.sharding import Layout
from jaxtutor.training.step import TrainingStep
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.counting import count_params
from jaxtutor.tree.select import Where
from jaxtutor.tree.sharding import no_mesh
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
    on_step: OnStep | None = None,
    weights_from_checkpoint: bool = False,
) -> Run:
    """Trains a copy of a model. If you interrupt it, it returns what it has trained so far.

    Args:
        model: Any pytree. Its floating-point arrays are trained, unless they are frozen.
        data: A `TextData`, or any iterable of batches.
        steps: How many updates the run makes in all, including those before it was resumed.
        batch: How many random windows of a `TextData` each step trains on.
        optimizer: Any optimiser from optax. The default is AdamW, with gradient clipping, a
            warm-up and a cosine decay.
        checkpoint_dir: A folder for checkpoints. If it holds some already, the same call goes on
            from the latest one.
        seed: Decides the windows of a `TextData`, and the random key of each step.
        learning_rate: The peak rate of the default optimiser. The default is 3e-3, or less for a
            transformer that is wider than 128.
        loss: A function `loss(model, batch)` that returns the mean over the batch's rows, or
            `(mean, aux)`. `aux` is a dict of metrics. It may also hold "count", the number of
            things that the mean is over, and "state", the model with its new statistics. If the
            function has parameters named `key` or `training`, they are filled in. The default is
            the cross-entropy of the next token.
        context: How many tokens a window of a `TextData` has. The default is the model's context.
        validation: The data to evaluate on. The default is the last tenth of a `TextData`.
        evaluate_every: The number of steps between evaluations.
        checkpoint_every: The number of steps between checkpoints.
        accumulate: Splits each batch into this many microbatches, and adds up their gradients.
            This saves memory.
        precision: "float32" or "bfloat16", the dtype in which the model computes. The default
            depends on the device.
        remat: True recomputes each block's activations for the gradient, which saves memory. A
            pattern, such as "blocks.*.mlp", names the layers to recompute.
        layout: How the devices share the work: "data", "fsdp", "tensor", or a number of devices
            for each, such as {"data": 2, "tensor": 4}.
        show: Whether to show a live view in a notebook, or a progress bar elsewhere.
        on_step: A function `on_step(step, numbers)`, which is called for every step with a dict of
            that step's loss and metrics.
        weights_from_checkpoint: A run is not resumed if the model's weights are neither the run's
            first nor its latest. True resumes it anyway, and ignores the model's weights.

    Returns:
        A `Run`, which holds the trained model and its losses.

    >>> def squared_error(line, batch):
    ...     x, y = batch
    ...     return jnp.mean((line["slope"] * x - y) ** 2)
    >>> points = jnp.array([1.0, 2.0]), jnp.array([3.0, 6.0])
    >>> line = {"slope": jnp.zeros(())}
    >>> run = jt.train(line, [points], 200, loss=squared_error, learning_rate=0.1, show=False)
    >>> round(run.model["slope"].item(), 1)
    3.0
    """
    check_count("steps", steps)
    check_count("accumulate", accumulate)
    check_count("evaluate_every", evaluate_every)
    check_count("checkpoint_every", checkpoint_every)
    check_count("seed", seed, least=0)
    if on_step is not None and not callable(on_step):
        raise TypeError(f"on_step is a function of (step, numbers), not {on_step!r}.")

    with no_mesh(), contextlib.ExitStack() as held_until_the_end:
        # 1. Find the model's arrays, and the batches to train on.
        model = with_end_tokens_of(data, model)
        batch_maker = BatchMaker(model, loss, batch, context)
        arrays = ModelArrays(model)
        batches = batch_maker.for_training(data, seed)

        # 2. Decide how one step is computed.
        rows = rows_per_microbatch(batches.first, accumulate)
        devices = Layout.choose(layout, rows, count_params(model))
        dtype = choose_dtype(precision, model, devices.device)
        peak_rate = peak_learning_rate(learning_rate, optimizer, model)
        step = TrainingStep(
            arrays=arrays,
            loss=batch_maker.loss,
            optimizer=choose_optimizer(optimizer, peak_rate, steps, arrays),
            layout=devices,
            accumulate=accumulate,
            dtype=dtype,
            remat=layers_to_recompute(remat, model),
            kernel=hardware.attention_kernel(devices.device, dtype),
            uses_gpu_forms=devices.device.platform == "gpu",
            # Resuming needs it. It can slow other models down, so they have it only for that.
            is_deterministic=checkpoint_dir is not None or find_transformer(model) is not None,
        )
        step = check_loss(step, batches.first)
        arrays.warn_of_untrained_numbers()
        unit = "tokens" if has_scored_mask(batches.first) else "examples"
        status = TrainingStatus(steps, step.describe(), unit)

        # 3. Find the batches to evaluate on.
        if validation is None and isinstance(batches, TextBatches) and len(data.validation):
            validation = data
        validator = None
        if validation is not None:
            check_same_vocabulary(data, validation)
            evaluator = Evaluator(step.loss, arrays.original)
            held_out = batch_maker.for_evaluation(validation, "validation")
            evaluator.check(arrays.original, batches.first)
            validator = Validator(evaluator, held_out, devices)

        # 4. Start from the latest checkpoint if there is one, and otherwise from the model.
        if checkpoint_dir is None:
            saver = None
            state = step.state_factory.create()
            position = DataPosition()
        else:
            folder = CheckpointFolder(Path(checkpoint_dir).expanduser().resolve())
            held_until_the_end.enter_context(folder.locked())
            chosen_dtype = None if precision is None else dtype
            arguments = arguments_to_compare(seed, loss, peak_rate, steps, chosen_dtype, batches)
            resumer = Resumer(step, folder, batches.first, has_users_optimizer=peak_rate is None)
            state, position, description = resumer.start(arguments, status, weights_from_checkpoint)
            saver = RunSaver(folder, description)

        # 5. Repeat the step.
        loop = TrainingLoop(
            step=step,
            state=state,
            batches=BatchQueue(batches.starting_after(status.step, position)),
            status=status,
            seed=seed,
            validator=validator,
            evaluate_every=evaluate_every,
            saver=saver,
            checkpoint_every=checkpoint_every,
            on_step=on_step,
        )
        if show and jax.process_index() == 0:
            _add_display(loop, model, batches, has_default_loss=loss is None)
        return loop.run()


def evaluate(
    model: Any,
    data: Any,
    batch: int = 12,
    *,
    loss: LossFunction | None = None,
    context: int | None = None,
) -> float:
    """Computes a model's mean loss on held-out data, with dropout off as under `jt.inference`.

    Args:
        model: Any pytree.
        data: A `TextData`, of which the whole held-out tenth is scored, or an iterable of batches.
        batch: How many windows of a `TextData` are scored at once.
        loss: A loss function, as for `jt.train`. The default is the cross-entropy of the next
            token.
        context: How many tokens a window of a `TextData` has. The default is the model's context.

    Returns:
        The mean loss over all the tokens or examples.

    >>> data = jt.TextData.from_text("".join(map(chr, range(65))) * 10)
    >>> round(jt.evaluate(model, data))  # an untrained model guesses among 65 tokens: ln 65 = 4.2
    4
    """
    batch_maker = BatchMaker(model, loss, batch, context)
    held_out = batch_maker.for_evaluation(data, "data", is_read_once=True)
    return Evaluator(batch_maker.loss, model).evaluate(model, held_out.all_batches()).loss


def _add_display(
    loop: TrainingLoop, model: Any, batches: TrainingBatches, has_default_loss: bool
) -> None:
    """Gives the loop a display, and a writer of text samples if the model is a language model."""
    loop.display = open_display()
    can_show_samples = loop.display.shows_samples and jax.process_count() == 1
    if can_show_samples and has_default_loss and isinstance(batches, TextBatches):
        window = batches.first["scored"].shape[1]
        is_transformer = find_transformer(model) is not None
        loop.sample_writer = SampleWriter(batches.data, window, can_shorten=is_transformer)
        loop.status.prompt = loop.sample_writer.prompt
