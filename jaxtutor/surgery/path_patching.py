"""Implements `jt.path_patch`, which measures what each head sends to some chosen later heads.

It is the path patching of Wang and others, "Interpretability in the Wild" (2022), appendix B.
"""

from collections import Counter
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxtutor.nn.inference import without_unseeded_dropout
from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.metric import LogitsAt, Metric
from jaxtutor.surgery.positions import Positions
from jaxtutor.surgery.results.origin import HEAD, Tool, with_origin
from jaxtutor.surgery.sweeping.path_plan import PathPlan, Receivers, plan_paths
from jaxtutor.surgery.sweeping.path_ways import way_to_patch_paths
from jaxtutor.surgery.sweeping.progress import as_score_array, measure_all
from jaxtutor.system.plurals import counted
from jaxtutor.tree.by_path import ByPath


def path_patch(
    model: Any,
    clean: ArrayLike,
    corrupt: ArrayLike,
    *,
    receivers: Receivers,
    metric: Metric,
    logits_at: LogitsAt = None,
    padding_mask: ArrayLike | None = None,
    sender_positions: Positions = None,
    receiver_positions: Positions = None,
    freeze_mlps: bool = False,
) -> dict[str, Array]:
    """Measures how much a metric depends on what each head sends straight to some receivers.

    For each sending head, the model runs twice on the clean tokens. In the first run, that head
    gives its output from the corrupt tokens, and all other heads are frozen at their clean outputs.
    Norms and MLPs are computed again. In the second run, the receivers get what reached them in the
    first, and nothing is frozen. So a path counts if it passes through no other head.

    Args:
        model: A model with `nn.Attention` layers, such as a `jt.Transformer`.
        clean: The tokens to measure on.
        corrupt: Tokens of the same shape, from which each sender's output is taken.
        receivers: `{path: heads}`, where a path ends in an attention layer's `queries`, `keys` or
            `values`, and None means all its heads. They are all patched together. Where queries
            share keys and values, the shared heads are counted. Or "logits", for the paths to the
            model's output.
        metric: A function from the model's output to one number.
        logits_at: A position, or `jt.per_prompt` with one for each prompt. The metric then gets
            only the logits there, `[..., vocab]`, which is faster. It must not be padding.
        padding_mask: True at the real tokens. It is the same for `clean` and `corrupt`.
        sender_positions: Where a sender's output is replaced, in any form that `jt.patch` takes.
            None means everywhere.
        receiver_positions: The same for the receivers.
        freeze_mlps: If true, the MLPs are frozen too, and only the residual stream carries a path.

    Returns:
        For the `heads` of each attention layer, the patched metric minus the clean one, `[head]`.
        So it is negative for a sender that raises the metric on the clean tokens. It is 0 for a
        head that comes before no receiver. `jt.show` draws it as a grid.

    >>> receivers = {"blocks.1.attention.queries": [0, 2]}
    >>> changes = jt.path_patch(model, [3, 1, 4], [3, 9, 4], receivers=receivers, metric=jnp.max)
    >>> changes["blocks.0.attention.heads"].shape, changes["blocks.1.attention.heads"].tolist()
    ((4,), [0.0, 0.0, 0.0, 0.0])
    """
    runnable = without_unseeded_dropout(unstacked(model))
    kwargs = {} if padding_mask is None else {"padding_mask": padding_mask}
    plan = plan_paths(
        runnable, clean, kwargs, receivers, sender_positions, receiver_positions, freeze_mlps
    )
    _check_same_shape(clean, corrupt)
    way = way_to_patch_paths(runnable, plan, clean, corrupt, kwargs, metric, logits_at)
    scores = measure_all(way.measure, plan.patch_count, "jt.path_patch")

    all_scores = as_score_array([*scores, way.measure_unpatched()])
    changes = all_scores[:-1] - all_scores[-1]
    result = ByPath()
    for sender in plan.senders:
        end = sender.first_index + sender.head_count
        result[sender.path] = jnp.asarray(changes[sender.first_index : end])
    axes = dict.fromkeys(result, (HEAD,))
    title = _title(plan, metric)
    return with_origin(
        result, Tool.PATH_PATCH, axes, model, tokens=clean, metric=metric, subject=title
    )


def _title(plan: PathPlan, metric: Metric) -> str:
    """Returns the title of the result's picture."""
    name = getattr(metric, "__name__", "")
    effect = f"Effect on {name if name.isidentifier() else 'the metric'}"
    if not plan.receivers:
        return f"{effect}, by paths straight to the logits"
    head_counts: Counter[str] = Counter()
    for receiver in plan.receivers:
        step = receiver.path.rpartition(".")[2]
        head_counts[step] += int(receiver.heads.sum())
    parts = [f"the {step} of {counted(count, 'head')}" for step, count in head_counts.items()]
    return f"{effect}, through {' and '.join(parts)}"


def _check_same_shape(clean: Any, corrupt: Any) -> None:
    try:
        corrupt_shape = str(np.shape(corrupt))
    except ValueError:
        corrupt_shape = "prompts of unequal lengths"
    if corrupt_shape != str(np.shape(clean)):
        raise ValueError(
            f"clean has the shape {np.shape(clean)}, but corrupt has {corrupt_shape}. Patching "
            "goes token by token, so each corrupt prompt must be as long as its clean one."
        )
