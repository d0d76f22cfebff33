"""Repair the port in the explorer.

In the explorer above, set the `eps` of **every** norm to `1e-5`, and change nothing else. Then copy
the lines inside its `edit` function into `repair_eps`, which takes a model like `hasty` and returns
the repaired one.

Without the explorer, write such lines yourself: `jt.select(model, path).set(value)` returns a new
model, and in a path such as `"blocks.*.mlp.dropout.rate"`, the `*` stands for every block.
"""

import functools

import jax
import numpy as np

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Type `LayerNorm` in the explorer's search box to see where the norms are. There are 25.",
        "Pick `blocks.0.attention.norm`, press **Select in all 12 blocks**, and set `eps`. That "
        "mends 12 of them. The MLPs have another 12, and one is in no block.",
        'One line should be `model = jt.select(model, "blocks.*.mlp.norm.eps").set(1e-5)`. '
        "Write two more like it, for the attention's norms and for `norm`, then return `model`.",
    ],
    explanation="GPT-2 has norms in three places: before attention, before the MLP, and after the "
    "last block. `eps` is a static field of each, so copying weights never touches it. Each edit "
    'returns a new model, which the next line builds on. The pattern `"**.norm.eps"` would do all '
    "three at once.",
    jit=False,
    atol=1e-10,
)
PLACES = ["blocks.*.attention.norm", "blocks.*.mlp.norm", "norm"]


@exercise.starter
def repair_eps(model):
    """The model with an eps of 1e-5 in all of its norms."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    model = jt.select(model, "blocks.*.attention.norm.eps").set(1e-5)
    model = jt.select(model, "blocks.*.mlp.norm.eps").set(1e-5)
    return jt.select(model, "norm.eps").set(1e-5)


@exercise.alternative
def by_type(model):
    return jt.select(model, nn.LayerNorm).apply(
        lambda norm: nn.LayerNorm(norm.scale, norm.bias, 1e-5)
    )


def setting(places, value=1e-5):
    def edit(model):
        for place in places:
            model = jt.select(model, f"{place}.eps").set(value)
        return model

    return edit


def values(answer, where="**.norm"):
    return set(jt.select(answer(hasty()), where).of_type(nn.LayerNorm).at("eps").get())


exercise.mistake(
    "edit dropped",
    "You return the model as it came in. An edit returns a new model, so assign it: `model = ...`.",
)(setting([]))

exercise.mistake(
    "final norm missed",
    "All 24 norms in the blocks are right. There is one more, after the last block.",
)(setting(PLACES[:2]))

exercise.mistake(
    "wrong eps",
    "You set a value other than GPT-2's. Its config gives `1e-5`, which is 0.00001.",
    sign=lambda answer: values(answer) - {1e-5, 1e-6},
)(setting(PLACES, 1e-4))

exercise.mistake(
    "only some blocks",
    "You mend a norm in one block, and not its twins in the others. Pick them all before you set "
    "the value, or put `*` in place of the block's number.",
    sign=lambda answer: any(len(values(answer, place)) > 1 for place in PLACES),
)(setting(["blocks.0.attention.norm"]))

half = exercise.mistake(
    "half of each block",
    "Each block has two norms, one in `attention` and one in `mlp`, and you mend only one of them.",
    sign=lambda answer: values(answer, PLACES[0]) != values(answer, PLACES[1]),
)
half(setting(PLACES[:1]))
half(setting(PLACES[1:]))


@functools.cache
def hasty():
    config = jt.TransformerConfig(vocab=5, context=4, layers=12, heads=2, width=4, eps=1e-6)
    outline = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda leaf: jax.device_put(np.float32(rng.normal(size=leaf.shape))), outline
    )


@exercise.cases
def cases(rng):
    yield "the eps of each norm in a model of 12 blocks", ()


@exercise.observe
def each_eps(answer):
    if not callable(model := answer(hasty())):
        return model
    norms = jt.select(model, nn.LayerNorm)
    return {path: norm.eps for path, norm in zip(norms.paths, norms.get(), strict=True)}


@exercise.rule(
    "More than `eps` has changed. Edit the `model` that your function is given, not `view.tree` "
    "or `trusted`, and leave out any other edits that you tried."
)
def changes_nothing_else(answer):
    model = answer(hasty())
    return model is None or all(change.path.endswith("eps") for change in jt.diff(hasty(), model))
