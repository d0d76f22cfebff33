import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.surgery.lora_layer import LoRA
from tests.support import close, greedy

TOKENS = jnp.array([3, 0, 41, 0, 5, 9])
KEY = jax.random.key(0)
QKV = "blocks.1.attention.qkv"


def trained(model):
    """Returns the model with random numbers in each adapter's `up`, which starts as zeros."""

    def randomise(adapter):
        return dataclasses.replace(adapter, up=0.3 * jax.random.normal(KEY, adapter.up.shape))

    return jt.select(model, LoRA).apply(randomise)


def test_an_adapter_starts_as_nothing_and_moves_no_path(model):
    tuned = jt.lora(model, "blocks", 2, key=KEY)
    close(tuned(TOKENS), model(TOKENS))
    assert jt.select(tuned, f"{QKV}.weight").get() is jt.select(model, f"{QKV}.weight").get()
    assert jt.count_params(tuned, trainable=True) == 3 * 2 * (16 + 48 + 16 + 16 + 2 * (16 + 64))


def test_merging_adds_the_scaled_product_to_the_chosen_parts(model):
    tuned = trained(jt.lora(model, QKV, 2, key=KEY, alpha=6, parts=[0, 2]))
    merged = jt.merge_lora(tuned)
    adapter = jt.select(tuned, f"{QKV}@LoRA").get()
    assert [change.path for change in jt.diff(model, merged)] == [f"{QKV}.weight"]
    change = merged.blocks[1].attention.qkv.weight - model.blocks[1].attention.qkv.weight
    close(change[::2], 3 * np.einsum("phdr,rw->phdw", adapter.up, adapter.down))
    assert not change[1].any()
    close(tuned(TOKENS), merged(TOKENS))


def test_an_adapter_on_the_tied_table_changes_both_uses(model):
    tuned = trained(jt.lora(model, "embedding", 2, key=KEY))
    by_hand = jt.select(model, "embedding").apply(lambda table: table + tuned.up @ tuned.down)
    close(tuned(TOKENS), by_hand(TOKENS))
    close(jt.merge_lora(tuned).embedding, by_hand.embedding)
    assert jt.generate(tuned, [3, 0], 3, temperature=0).tolist() == greedy(by_hand, [3, 0], 3)
    with pytest.raises(ValueError, match="such as 'embedding'"):
        jt.lora(model, "unembed", key=KEY)


def test_two_adapters_in_a_stack_merge(modern):
    stack = jt.select(modern, "blocks").apply(nn.Stack.of)
    tuned = trained(jt.lora(trained(jt.lora(stack, "**.out", 2, key=KEY)), "**.out", 3, key=KEY))
    assert not np.allclose(tuned(TOKENS), modern(TOKENS), atol=1e-2)
    close(jt.merge_lora(tuned)(TOKENS), tuned(TOKENS))
    assert jax.tree.structure(jt.merge_lora(tuned)) == jax.tree.structure(stack)


def test_frozen_weights_get_no_gradient_and_the_mask_stops_their_decay(model):
    frozen = jt.unfreeze(jt.freeze(model), "blocks.1.mlp.up")
    grads = jax.jit(jax.grad(lambda model: model(TOKENS)[-1, 7]))(frozen)
    optimizer = optax.adamw(0.1, weight_decay=0.5, mask=jt.trainable(frozen))
    updates, _ = jax.jit(optimizer.update)(grads, optimizer.init(frozen), frozen)
    moved = jt.diff(frozen, optax.apply_updates(frozen, updates)).changed
    assert [*moved] == ["blocks.1.mlp.up.weight", "blocks.1.mlp.up.bias"]
    assert not jt.diff(jt.unfreeze(frozen), model)


def test_training_moves_only_adapters_and_never_the_original(model):
    data = jt.TextData.from_text("".join(map(chr, range(65, 115))) * 20)
    before = jax.tree.map(np.array, model)
    tuned = jt.lora(model, QKV, 2, key=KEY)
    run = jt.train(tuned, data, steps=30, optimizer=optax.adamw(0.03, weight_decay=0.1))
    assert [*jt.diff(tuned, run.model).changed] == [f"{QKV}@LoRA.down", f"{QKV}@LoRA.up"]
    assert run.validation_loss < jt.evaluate(model, data)
    assert not jt.diff(before, model)
    with pytest.raises(ValueError, match="Every parameter is frozen"):
        jt.train(jt.freeze(model), data, steps=1)


@pytest.mark.parametrize("path, weight", [(QKV, f"{QKV}.weight"), ("embedding", "embedding")])
@pytest.mark.parametrize("before", [lambda model: model, jt.freeze])
def test_an_adapter_has_its_gradient_whichever_was_frozen_first(model, path, weight, before):
    slope = jax.jit(jax.grad(lambda model: model(TOKENS)[-1, 7]))
    tuned = jt.lora(before(model), path, 2, key=KEY)
    grads = slope(tuned)
    down = jt.select(tuned, "**@LoRA.down").nth(0).get()
    [grad_of_up] = jt.select(grads, jax.Array).where(lambda grad: grad.any()).get()
    close(grad_of_up, jt.select(slope(model), weight).get() @ down.T)


def test_removing_a_frozen_adapter_does_not_freeze_the_next(model):
    first = jt.freeze(jt.lora(model, QKV, 2, key=KEY))
    second = jt.select(jt.lora(first, QKV, 3, key=KEY), f"{QKV}@LoRA").remove()
    assert jt.count_params(second, trainable=True) == 3 * (16 + 48)


def test_freezing_holds_each_of_several_adapters_on_one_weight(model):
    twice = jt.lora(jt.freeze(jt.lora(model, QKV, 2, key=KEY)), QKV, 3, key=KEY)
    thrice = trained(jt.lora(jt.freeze(twice), QKV, 4, key=KEY))
    assert jt.count_params(thrice, trainable=True) == 4 * (16 + 48)
    grads = jax.jit(jax.grad(lambda model: model(TOKENS)[-1, 7]))(thrice)
    moving = jt.select(grads, jax.Array).where(lambda grad: grad.any())
    assert moving.paths == jt.select(jt.trainable(thrice), lambda flag: flag is True).paths


def test_small_updates_add_up_in_a_bfloat16_model(model):
    data = jt.TextData.from_text("".join(map(chr, range(65, 115))) * 20)
    half = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), model)
    tuned = jt.unfreeze(jt.lora(half, QKV, 2, key=KEY), "norm.scale")
    assert jax.eval_shape(tuned, TOKENS).dtype == jnp.bfloat16
    nudge = optax.stateless(lambda grads, _: jax.tree.map(lambda grad: 0 * grad + 1e-3, grads))
    scale = jt.train(tuned, data, steps=100, optimizer=nudge).model.norm.scale
    assert scale.dtype == jnp.bfloat16
    close(np.float32(scale), np.float32(half.norm.scale) + 0.1, atol=0.01)


def test_removing_the_last_adapter_unfreezes_what_lora_froze(model):
    mine = jt.freeze(model, "norm")
    tuned = jt.lora(mine, ["embedding", QKV], 2, key=KEY)
    one_left = jt.select(tuned, f"{QKV}@LoRA").remove()
    assert jt.count_params(one_left, trainable=True) == 2 * (50 + 16)
    assert not jt.diff(mine, jt.select(one_left, LoRA).remove())
    assert not jt.diff(mine, jt.select(tuned, "**@LoRA").remove())


def test_only_the_model_that_lost_its_adapters_is_unfrozen(model):
    tuned = jt.lora(model, QKV, 2, key=KEY)
    pair = jt.select({"a": tuned, "b": tuned}, "a.blocks.1").remove()
    assert jt.count_params(pair["a"], trainable=True) == jt.count_params(pair["a"])
    assert not jt.diff(tuned, pair["b"])
