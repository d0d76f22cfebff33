"""Find the leak.

One block's mask lets it see the future. In the explorer, find that block, pick its `attention` row,
and press **Take off Provide**, so that the block gets the Transformer's causal mask again. Leave
the honest masks as they are. Then copy the lines of the `edit` function, from under the tree or
from `print(view.code)`, into `stop_peeking`, which takes a model and returns the mended one.

Without the explorer: `jt.select(suspect, path)` picks one of the printed paths. Its `.get().values`
holds the mask, and its `.remove()` returns the model without that wrapper.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Look at the first row of each mask or attention pattern. The first token may look only at "
        "itself.",
        "Open `blocks`, then a block. Its `attention` row is a `Provide`, and the mask is inside. "
        "Undo any other edits, since the code repeats them all.",
        'Return `jt.select(model, "blocks.N.attention@Provide").remove()`, with the number of the '
        "block whose mask reaches above the diagonal.",
    ],
    explanation="Block 1's mask reaches one place above the diagonal, which is exactly the token "
    "to be predicted. The nearest provider of a mask wins, so the Transformer's causal one was "
    "never used there. One such layer is enough to make the whole model's loss meaningless.",
    jit=False,
)


@exercise.starter
def stop_peeking(model):
    """The model without the one Provide whose mask shows the future."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return jt.select(model, "blocks.1.attention@Provide").remove()


@exercise.alternative
def by_looking_at_the_masks(model):
    leaks = jt.select(model, fx.Provide).where(
        lambda provider: np.triu(provider.values["mask"], 1).any()
    )
    return leaks.apply(lambda provider: provider.body)


def without(*blocks):
    def answer(model):
        for block in blocks:
            model = jt.select(model, f"blocks.{block}.attention@Provide").remove()
        return model

    return answer


exercise.mistake(
    "non-causal model",
    "You return the model as it came in, so it still sees the future. An edit returns a new model, "
    "and that is the one to keep.",
)(without())

wrong_block = exercise.mistake(
    "wrong block",
    "That mask was narrow but honest, and the model still sees the future. Look for one that "
    "reaches above the diagonal.",
)
for blocks in [(0,), (2,), (0, 2)]:
    wrong_block(without(*blocks))

too_many = exercise.mistake(
    "honest masks removed",
    "The leak is gone, but so is a mask that looked only at the past. Take off just one.",
)
for blocks in [(0, 1), (1, 2), (0, 1, 2)]:
    too_many(without(*blocks))


@exercise.mistake(
    "attention removed",
    "A whole attention layer is gone. **Remove** takes out the layer, and **Take off Provide** "
    "only its wrapper.",
    sign=lambda answer: len(jt.select(answer(tiny_model()), nn.Attention, allow_empty=True)) < 3,
)
def removed(model):
    return jt.select(model, "blocks.1.attention").set(nn.Identity())


@exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `view.tree`. Edit the `model` that your function is "
    "given.",
    sign=lambda answer: answer(tiny_model()).config != tiny_model().config,
)
def another_model(model):
    return jt.select(model, "config.context").set(40)


@functools.cache
def tiny_model():
    """It has the lesson's masks, and large weights, so that every mask moves the logits."""
    rng, config = np.random.default_rng(0), jt.TransformerConfig(5, 48, 3, 1, 4)
    shapes = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    model = jax.tree.map(lambda leaf: jax.device_put(rng.normal(size=leaf.shape)), shapes)
    back = np.arange(32)[:, None] - np.arange(32)
    for block, (middle, reach) in enumerate([(1, 1), (1, 2), (2, 2)]):
        layer = jt.select(model, f"blocks.{block}.attention")
        model = layer.set(fx.Provide(layer.get(), {"mask": jnp.array(abs(back - middle) <= reach)}))
    return model


@jax.jit
def forward(model):
    return model(np.arange(32) ** 2 % 7 % 5)


@exercise.cases
def cases(rng):
    yield "the logits of a small model with the same masks", (tiny_model(),)


@exercise.observe
def logits(answer, model):
    edited = answer(model)
    if edited is None:
        return None
    return forward(edited) if edited.config == model.config else edited.embedding
