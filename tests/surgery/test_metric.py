"""`logits_at` hands a metric one position of each prompt, and never that of a pad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.surgery.metric import apply_metric

LOGITS = jnp.arange(24.0).reshape(2, 3, 4)
RIGHT_PADDED = np.array([[True, True, True], [True, True, False]])


def first_logits(logits):
    return logits[:, 0].sum()


def test_logits_at_picks_one_position_or_one_for_each_prompt():
    assert apply_metric(first_logits, LOGITS, -1) == 8 + 20
    assert apply_metric(first_logits, LOGITS, jt.per_prompt([1, 0])) == 4 + 12
    last_real = jt.per_prompt([-1, -1], RIGHT_PADDED)
    assert apply_metric(first_logits, LOGITS, last_real, RIGHT_PADDED) == 8 + 16


def test_a_pad_is_refused_or_gives_nan_where_the_mask_is_traced():
    with pytest.raises(ValueError, match="position 2 in prompt 1, which is padding"):
        apply_metric(first_logits, LOGITS, -1, RIGHT_PADDED)
    traced = jax.jit(lambda mask: apply_metric(first_logits, LOGITS, -1, mask))
    assert np.isnan(traced(RIGHT_PADDED))
    assert traced(RIGHT_PADDED[:, ::-1]) == 8 + 20


def test_logits_at_refuses_a_list_and_an_output_that_is_not_logits():
    with pytest.raises(ValueError, match="jt.per_prompt"):
        apply_metric(first_logits, LOGITS, [1, 0])
    with pytest.raises(TypeError, match="returns logits"):
        apply_metric(first_logits, (LOGITS, {}), -1)


@pytest.mark.parametrize(
    ("metric", "note"),
    [
        (lambda logits: logits.sum().item(), "The metric is traced"),
        (lambda logits: np.asarray(logits).sum(), "The metric is traced"),
        (lambda logits: logits[0, -1, 2], "has no position axis"),
    ],
)
def test_an_error_in_a_metric_says_what_the_metric_gets(metric, note):
    with pytest.raises((TypeError, IndexError), match=note):
        jax.jit(lambda logits: apply_metric(metric, logits, -1))(LOGITS)


@pytest.mark.parametrize("tool", [jt.sweep, jt.attribution_patch])
def test_logits_at_does_not_take_a_classifiers_batch_for_positions(tool):
    pooling = nn.Sequential([nn.Identity(), nn.Lambda(lambda x: x.mean(axis=1))])
    with pytest.raises(TypeError, match="returns logits"):
        tool(pooling, {"0": 0}, LOGITS, metric=jnp.sum, logits_at=-1)
    one_sequence = tool(
        nn.Sequential([nn.Identity()]), {"0": 2}, LOGITS[0], metric=jnp.sum, logits_at=-1
    )
    assert one_sequence["0"] == 2 * 4
