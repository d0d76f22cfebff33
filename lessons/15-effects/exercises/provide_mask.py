"""Find the request, and provide the mask.

In the explorer above, find the requests with no handler, and answer them all with **one** handler,
which provides the mask `(1, 1, 1, 0, 0)`. Pick a row with a red `!`, press **Wrap the model in
Provide…**, type that tuple as the value, and press **Apply**.

The code of your edit appears under the tree, and in `view.code`. Copy the lines inside its `edit`
function into `provide_mask`, which takes a model like `reader` and returns the mended one. Without
the explorer, `jt.select(reader, path).get().name` tells you what the request at a path wants.
"""

import functools

import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Type `unhandled` in the explorer's search box, or look for `None` in the printed wiring.",
        "Both requests sit in a field called `mask`, but that is not the name that they ask for. "
        "The handler must be above both of them.",
        "Return `fx.Provide(model, {name: (1, 1, 1, 0, 0)})`, with the name that their rows show.",
    ],
    explanation='The two requests ask for "is_word", so the handler of "mask" lets them pass on '
    "outward. A second Provide around the whole model is above both, and answers them. The mask "
    "for the next sentence then has to be changed in only that one place.",
    jit=False,
)
MASK = (1, 1, 1, 0, 0)


@exercise.starter
def provide_mask(model):
    """The model, with a handler for its unhandled requests."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return fx.Provide(model, {"is_word": (1, 1, 1, 0, 0)})


@exercise.alternative
def in_the_existing_handler(model):
    return fx.Provide(model.body, {**model.values, "is_word": jnp.arange(5) < 3})


def provided_at(path, model):
    return jt.select(model, path).apply(reference)


@exercise.mistake(
    "edit dropped",
    "The model that you return has no new handler. Wrapping a model leaves it as it was, so "
    "return the wrapper.",
)
def dropped(model):
    reference(model)
    return model


@exercise.mistake(
    "wrong name",
    "Your handler provides a name that the unhandled requests don't ask for. Their path ends in "
    "the name of a field. The name that they want is in quotes on their rows.",
)
def wrong_name(model):
    return fx.Provide(model, {"mask": MASK})


too_deep = exercise.mistake(
    "handler too deep",
    "The name is right, but a request still has no handler. A handler answers only inside its own "
    "body, so it must wrap something that holds both requests.",
)
for path in ["2", "4.2", "0"]:
    too_deep(functools.partial(provided_at, path))


@exercise.mistake(
    "a handler for each layer",
    "That runs, but each layer now carries its own copy of the mask, and you would have to find "
    "them all for the next sentence. Use one handler, further out.",
)
def one_each(model):
    return provided_at("2.2", provided_at("4.2", model))


wrong_mask = exercise.mistake(
    "wrong mask",
    "The wires are right, but the value is not. The form starts with 1.0: replace that with the "
    "tuple, which has 1 for each of the three words and then 0 for the padding.",
)
wrong_mask(lambda model: fx.Provide(model, {"is_word": 1.0}))
wrong_mask(lambda model: fx.Provide(model, {"is_word": (0, 0, 0, 1, 1)}))


@exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `view.tree`. Wrap the `model` that your function is "
    "given.",
)
def another_model(model):
    return reference(reader(seed=8))


class Share(nn.Layer):
    mask: fx.Ask

    def __call__(self, x):
        mask = jnp.asarray(self.mask())
        return x + mask @ x / mask.sum()


@functools.cache
def reader(seed=7):
    """Built like the lesson's, with other weights."""
    first, second = (nn.Linear.init(4, 4, key) for key in jax.random.split(jax.random.key(seed)))
    borrowed = nn.Sequential([second, jnp.tanh, Share(fx.Ask("is_word"))])
    layers = [first, Share(fx.Ask("mask")), nn.Residual(borrowed), jnp.tanh, borrowed]
    return fx.Provide(nn.Sequential(layers), {"mask": jnp.array(MASK)})


def names(model):
    handlers = jt.select(model, fx.Provide, allow_empty=True).get()
    return [name for handler in handlers for name in handler.values]


def handlers(model):
    """Those of the two requests that had none."""
    return [found for path, found in fx.wiring(model).items() if path != "1.mask"]


@exercise.rule("Return a model. Is a `return` missing?")
def is_a_model(answer):
    return isinstance(answer(reader()), nn.Layer)


@exercise.rule("Keep the layers, weights and requests of the `model` that you are given.")
def is_the_same_model(answer):
    model = answer(reader())
    weight = jt.select(model, "0.weight").get()
    return fx.wiring(model).keys() == fx.wiring(reader()).keys() and jnp.array_equal(
        weight, reader()[0].weight
    )


@exercise.rule("Add a handler. The requests themselves should stay as they are.")
def provides_more(answer):
    return len(names(answer(reader()))) > 1


@exercise.rule("Provide the name that the unhandled requests ask for.")
def provides_the_name(answer):
    return "is_word" in names(answer(reader()))


@exercise.rule("Every request must have a handler.")
def all_handled(answer):
    return None not in fx.wiring(answer(reader())).values()


@exercise.rule("One handler must answer both requests.")
def one_handler(answer):
    found = set(handlers(answer(reader())))
    return None in found or len(found) == 1


@exercise.rule("The model must run with the mask (1, 1, 1, 0, 0), and no other edit.")
def right_output(answer):
    x = jax.random.normal(jax.random.key(0), (5, 4))
    first, second = reader().body[0], reader().body[-1][0]

    def share(x):
        return x + x[:3].mean(axis=0)

    def borrowed(x):
        return share(jnp.tanh(second(x)))

    shared = share(first(x))
    expected = borrowed(jnp.tanh(shared + borrowed(shared)))
    return jnp.allclose(answer(reader())(x), expected, atol=1e-5)
