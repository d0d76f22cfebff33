"""Find the Seed that makes the stripe.

In the explorer above, press **Open all** and follow the wires. One Seed is inside a vmap, where it
shadows a Seed that would give each example its own mask. Pick its row, and press **Take off Seed**.
Leave the other two alone. `plot_masks({"mine": view.tree(ones)})` shows the result.

Copy the lines inside the `edit` function, under the tree or in `view.code`, into `unshare_masks`.
It takes a model like `striped`, and returns the mended one. Without the explorer, find the
handler's path in the printed wiring, and use `jt.select(model, path).remove()`.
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
        "The vmaps are the `EachRow` layers. Which Seed is below one in the tree, and not above?",
        "What an `EachRow` maps is its field `row`. Look for a handler whose path has that in it.",
        "Return `jt.select(model, path).remove()`, where the path ends in `.row@Seed`. The "
        "`@Seed` picks the wrapper alone, so its dropout stays.",
    ],
    explanation="The Seed at `1.row` ran once in each lane, always from the same key. With it "
    "gone, the request goes to the next handler out, which is outside the vmap and gives every "
    "lane its own key. The Seed at `0` also shadows the root's, but does no harm, since its vmap "
    "is inside it.",
    jit=False,
)


@exercise.starter
def unshare_masks(model):
    """The model without the Seed that makes its examples share a mask."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return jt.select(model, "1.row@Seed").remove()


@exercise.alternative
def moved_outside(model):
    return jt.select(model, "1").apply(lambda seed: fx.Seed(EachRow(seed.row.body), seed.row.key))


def without(model, *paths):
    for path in paths:
        model = jt.select(model, path).remove()
    return model


still_shared = exercise.mistake(
    "mask still shared",
    "The Seed inside the vmap is still in the model that you return. Another Seed further out "
    "can't help, since the nearest handler wins. And an edit returns a new model: keep that one.",
)
still_shared(lambda model: model)
still_shared(lambda model: fx.Seed(model, jax.random.key(0)))

wrong_seed = exercise.mistake(
    "wrong Seed",
    "You take off a Seed that is outside its vmap, and was doing its job. Undo that, and look for "
    "the one below an `EachRow`.",
)
for paths in [["0@Seed"], ["@Seed"], ["0@Seed", "1.row@Seed"], ["@Seed", "1.row@Seed"]]:
    wrong_seed(lambda model, paths=paths: without(model, *paths))

removed = exercise.mistake(
    "dropout removed",
    "A dropout is gone. Take off only the handler, and keep its body. In code, that takes the "
    "handler's whole path as the wiring prints it, with the part from `@` on.",
)
for path in ["1.row", "1", "0"]:
    removed(lambda model, path=path: without(model, path))
removed(jt.inference)


@exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `view.tree`. Edit the `model` that your function is "
    "given.",
)
def another_model(model):
    return reference(striped(rate=0.3))


class EachRow(nn.Layer):
    row: nn.Layer

    def __call__(self, xs):
        return jax.vmap(self.row)(xs)


@functools.cache
def striped(rate=0.25):
    """Built like the lesson's, with other keys and another rate."""
    dropout, keys = nn.Dropout(rate), jax.random.split(jax.random.key(7), 3)
    blocks = [fx.Seed(EachRow(dropout), keys[0]), EachRow(fx.Seed(dropout, keys[1]))]
    return fx.Seed(nn.Sequential([*blocks, EachRow(dropout)]), keys[2])


def rates(model):
    return [
        dropout.rate
        for dropout in jt.select(model, nn.Dropout, allow_empty=True).get()
        if dropout.rate
    ]


@exercise.rule("Return a model. Is a `return` missing?")
def is_a_model(answer):
    return isinstance(answer(striped()), nn.Layer)


@exercise.rule("Keep all three dropouts.")
def keeps_dropout(answer):
    return len(rates(answer(striped()))) == 3


@exercise.rule("Edit the `model` that you are given, and leave its rates as they are.")
def keeps_the_rates(answer):
    return set(rates(answer(striped()))) <= {0.25}


@exercise.rule("Keep the two Seeds that are outside their vmaps.")
def keeps_the_others(answer):
    return {"@Seed", "0@Seed"} <= {
        path for path in ["@Seed", "0@Seed"] if jt.select(answer(striped()), path, allow_empty=True)
    }


@exercise.rule("Some features are still dropped for every example.")
def no_stripes(answer):
    return np.any(answer(striped())(jnp.ones((64, 50))), axis=0).all()
