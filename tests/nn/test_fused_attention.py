import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.nn.fused_attention import with_fused_attention
from jaxtutor.tree.layer import After
from tests.support import close
from tests.training.tiny import transformer

TOKENS = np.array([[3, 1, 4, 1, 5, 9], [2, 6, 5, 3, 5, 8]])
IS_REAL = np.arange(6) >= np.array([[0], [2]])


@pytest.fixture
def kernel_calls(monkeypatch):
    """Records what each call asks of a kernel, and runs XLA's in its place."""
    calls = []
    attend = jax.nn.dot_product_attention

    def record(*arrays, mask, is_causal, implementation, scale):
        calls.append((implementation, "causal" if is_causal else mask.shape))
        return attend(*arrays, mask=mask, is_causal=is_causal, scale=scale)

    monkeypatch.setattr(jax.nn, "dot_product_attention", record)
    return calls


def at_mask(edit):
    return lambda model: jt.select(model, "blocks.0.attention.mask").apply(edit)


def in_block(edit):
    return lambda model: jt.select(model, "blocks.0").apply(edit)


EDITS = {
    "none": (lambda model: model, "causal"),
    "remat": (in_block(nn.Checkpoint), "causal"),
    "a window that hides nothing": (at_mask(lambda mask: nn.Window(mask, 6)), "causal"),
    "a window": (at_mask(lambda mask: nn.Window(mask, 3)), (1, 1, 6, 6)),
    "a function": (at_mask(lambda mask: After(mask, nn.Lambda(jnp.transpose))), (1, 1, 6, 6)),
    "another handler": (
        in_block(lambda block: fx.Provide(block, {"mask": jnp.ones((6, 6), bool)})),
        (1, 1, 6, 6),
    ),
}


@pytest.mark.parametrize("edit, expected", EDITS.values(), ids=EDITS)
def test_only_an_unedited_mask_is_passed_as_causal(kernel_calls, edit, expected):
    # A loss function gets a model that is already fused, and may edit it further.
    fused = edit(with_fused_attention(transformer(), "cudnn"))
    close(jax.jit(lambda: fused(TOKENS))(), jax.jit(lambda: edit(transformer())(TOKENS))())
    assert kernel_calls == [("cudnn", expected)]


def test_a_padded_batch_has_a_mask_for_each_row(kernel_calls):
    fused = with_fused_attention(transformer(), "cudnn")
    found = jax.jit(lambda: fused(TOKENS, IS_REAL)[IS_REAL])()
    close(found, jax.jit(lambda: transformer()(TOKENS, IS_REAL)[IS_REAL])())
    assert kernel_calls == [("cudnn", (2, 1, 6, 6))]
