"""Answer the Ask from outside the solve.

Nothing pushed the oscillator while we recorded it. In the explorer above, pick the row with the red
`!`, press **Wrap the model in Provide…**, give the value `0.0`, and press **Apply**. Press **Open
all** to see the wire from the handler to the request.

Copy the lines inside the explorer's `edit` function into `without_push`, which takes a `Flow` and
returns one that runs. Without the explorer, wrap it in an `fx.Provide` yourself.
"""

import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Type `unhandled` in the explorer's search box. The name that the request asks for is in "
        "quotes on its row.",
        "The handler goes around the whole `Flow`, and not around its `field`.",
        "Return `fx.Provide(model, {name: 0.0})`, with the name that `Field` asks for.",
    ],
    explanation="The handler connects the request before the solver starts, so the solver sees an "
    "ordinary function of `y` and `t`, and any solver will do. The `Flow` inside still holds only "
    "weights, so we can train it, and later put it under another push.",
    jit=False,
)


@exercise.starter
def without_push(model):
    """The model, inside a handler that answers its Ask with 0."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return fx.Provide(model, {"push": 0.0})


@exercise.alternative
def by_its_own_name(model):
    return fx.Provide(body=model, values={model.field.push.name: jnp.zeros(())}, fixed=("push",))


exercise.mistake(
    "no handler",
    "The request is still unanswered. Wrapping a model leaves it as it was, so return the wrapper.",
    sign=lambda answer: isinstance(answer(flow()), Flow) and handler(answer(flow())) is None,
)(lambda model: model)

exercise.mistake(
    "wrong name",
    "Your handler provides a name that nothing asks for. An Ask goes by the name in quotes on its "
    "row, and not by its path.",
    sign=lambda answer: isinstance(answer(flow()), fx.Provide) and handler(answer(flow())) is None,
)(lambda model: fx.Provide(model, {"field.push": 0.0}))

exercise.mistake(
    "handler inside the solve",
    "That runs, but the push is now stored in the `Flow`, among the weights. Wrap the whole model.",
    sign=lambda answer: isinstance(answer(flow()), Flow) and handler(answer(flow())),
)(lambda model: jt.select(model, "field").apply(reference))

exercise.mistake(
    "still pushed",
    "The wire is right, but the value is not. The form starts with 1.0, and we want no push.",
    sign=lambda answer: answer(flow()).values["push"] != 0,
)(lambda model: fx.Provide(model, {"push": 1.0}))

exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `view.tree`. Wrap the `model` that you are given.",
    sign=lambda answer: jnp.array_equal(
        *(answer(flow(seed)).body.field.out.weight for seed in (1, 2))
    ),
)(lambda model: reference(flow(3)))


class Field(nn.Layer):
    out: nn.Linear
    push: fx.Ask

    def __call__(self, y, t):
        return self.out(y) + self.push()


class Flow(nn.Layer):
    field: Field
    solve: object = nn.static()

    def __call__(self, y0, ts):
        return self.solve(self.field, y0, ts)


def straight(f, y0, ts):
    return y0 + ts[:, None] * f(y0, ts[0])


def flow(weight=2):
    return Flow(Field(nn.Linear(jnp.full((2, 2), float(weight))), fx.Ask("push")), straight)


def handler(model):
    return next(iter(fx.wiring(model).values()))


@exercise.cases
def cases(rng):
    yield "a small test model", ()


@exercise.observe
def wired(answer):
    model = answer(flow())
    if not callable(model):
        return model
    path = model(jnp.ones(2), jnp.arange(3.0)) if handler(model) else "no handler"
    return {"outermost layer": type(model).__name__, "path": path}
