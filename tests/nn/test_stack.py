import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.generation.kv_cache import cached
from tests.support import close, greedy

TOKENS, KEY = jnp.array([3, 0, 41, 0, 5, 9]), jax.random.key(0)


def stacked(model):
    return jt.select(model, "blocks").apply(nn.Stack.of)


@jax.jit
def gradient(model):
    return jax.grad(lambda model: fx.Seed(model, KEY)(TOKENS)[-1, 7])(model).embedding


def test_a_stack_converts_both_ways_and_runs_the_same(modern):
    close(stacked(modern)(TOKENS), modern(TOKENS))
    assert not jt.diff(jt.select(stacked(modern), nn.Stack).apply(nn.Sequential), modern)


def test_capture_and_patch_in_a_stack_have_a_layer_axis(model):
    _, listed = jt.capture(model, "blocks.*.attention.pattern")(TOKENS)
    _, acts = jt.capture(stacked(model), "blocks.*.attention.pattern")(TOKENS)
    close(acts["blocks.each.attention.pattern"], np.stack([*listed.values()]))
    other = TOKENS[::-1]
    close(jt.patch(stacked(model), acts, heads=1)(other), jt.patch(model, listed, heads=1)(other))


def test_dropout_in_a_checkpointed_stack_draws_as_in_a_list(model):
    noisy = jt.select(model, "blocks.*.mlp.dropout.rate").set(0.5)
    scanned = stacked(jt.select(noisy, "blocks.*").apply(nn.Checkpoint))
    assert not np.allclose(gradient(noisy), gradient(model), atol=1e-2)
    close(gradient(scanned), gradient(noisy))


def test_checkpointing_recomputes(model):
    def products(model):
        return str(jax.make_jaxpr(gradient)(model)).count("dot_general")

    assert products(jt.select(model, "blocks.*").apply(nn.Checkpoint)) > products(model)


def test_the_cache_works_in_a_stack(modern):
    first, stepper = fx.Stateful(cached(stacked(modern), TOKENS, jnp.ones(8, bool)))(TOKENS[:5])
    last, _ = fx.Stateful(stepper)(TOKENS[5:])
    close(jnp.concatenate([first, last]), modern(TOKENS))
    assert jt.generate(stacked(modern), [3, 0], 3, 0).tolist() == greedy(modern, [3, 0], 3)


def test_mistakes_with_a_stack_are_named(model):
    with pytest.raises(ValueError, match=r"Layer 1 is not built like layer 0.*attention\.heads"):
        stacked(jt.ablate_heads(model, [(1, 0)]))
    with pytest.raises(LookupError, match="share the path `each`"):
        jt.select(stacked(model), "blocks.1.mlp")
    with pytest.raises(TypeError, match="would lose the After"):
        stacked(jt.select(model, "blocks").insert_after(jnp.tanh))
    mlp = jt.select(stacked(model), "blocks.each.mlp.norm")
    with pytest.raises(nn.ShapeError, match=r"^blocks has 3 layers, but .*scale is f32\[16\]"):
        mlp.set(nn.RMSNorm.init(16))(TOKENS)
    with pytest.raises(nn.ShapeError, match=r"^blocks\.each\.mlp\.up takes width 16.*seq 6, 9"):
        mlp.insert_after(lambda x: x[..., :9])(TOKENS)


def test_a_frozen_seed_gives_each_layer_of_a_stack_its_own_key():
    y = fx.Seed(nn.Stack.of([nn.Dropout(0.5)] * 4), KEY, frozen=True)(jnp.ones(8000))
    assert (y > 0).mean() == pytest.approx(0.5**4, abs=0.01)


def test_a_stack_of_stacks_is_taken_apart_from_the_outside():
    layers = [nn.Linear(jnp.full((1, 1), weight, float)) for weight in (1, 2, jnp.inf, 4, 5, 6)]
    nested = nn.Stack.of([nn.Stack.of(layers[:3]), nn.Stack.of(layers[3:])])
    assert jt.find_nan(nested, jnp.ones(1)).path == "0.2"
