"""A linear layer with an adapter.

Write `__call__`, and keep the fields as they are. `base` is the layer being adapted: call it as
`self.base(x)`. `x` has the shape `(..., inputs)`, with any number of leading axes, and the result
has the shape `(..., outputs)`.

The equation treats $x$ as a column, but here each input lies along the last axis. Take `x` through
one factor and then the other, so that you never build the full-size matrix $BA$.
"""

import jax
import jax.numpy as jnp

from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "The result is a sum of two terms: what the base layer gives, and the scaled change.",
        "Follow the last axis of the change: `inputs`, then `rank`, then `outputs`. For a matrix "
        "`m` of shape (outputs, inputs), `x @ m.T` applies it along the last axis of `x`.",
        "The change is `x @ self.lora_a.T @ self.lora_b.T`. Multiply only that by `self.scale`.",
    ],
    explanation="The base layer runs as it always did, bias included, and the adapter adds to its "
    "result. `@` works from left to right, so `x` is squeezed to `rank` numbers before it is "
    "widened again, and no full-size matrix is made. `scale` is static, so it is never trained.",
)


@exercise.starter
class LoRALinear(nn.Layer):
    base: nn.Linear
    lora_a: jax.Array  # (rank, inputs)
    lora_b: jax.Array  # (outputs, rank)
    scale: float = nn.static()

    def __call__(self, x):
        raise NotImplementedError


@exercise.reference
class Reference(nn.Layer):
    base: nn.Linear
    lora_a: jax.Array  # (rank, inputs)
    lora_b: jax.Array  # (outputs, rank)
    scale: float = nn.static()

    def __call__(self, x):
        return self.base(x) + self.scale * (x @ self.lora_a.T @ self.lora_b.T)


def layer_that(call):
    class Layer(Reference):
        def __call__(self, x):
            return call(self, x)

    return Layer


def change(layer, x):
    hidden = jnp.einsum("ri,...i->...r", layer.lora_a, x)
    return jnp.einsum("or,...r->...o", layer.lora_b, hidden)


@exercise.alternative
@layer_that
def with_einsum(self, x):
    return change(self, self.scale * x) + x @ self.base.weight.T + self.base.bias


@exercise.mistake(
    "scale missing", "You add the adapter's change without multiplying it by `scale`."
)
@layer_that
def unscaled(self, x):
    return self.base(x) + change(self, x)


@exercise.mistake(
    "base scaled too",
    "You scale the sum. Only the change is scaled, or a new adapter would not leave things as it "
    "found them.",
)
@layer_that
def all_scaled(self, x):
    return self.scale * (self.base(x) + change(self, x))


@exercise.mistake("base left out", "You return only the change. Add what the base layer gives.")
@layer_that
def change_alone(self, x):
    return self.scale * change(self, x)


@exercise.mistake("bias lost", "You use the base layer's weight but not its bias. Call the layer.")
@layer_that
def unbiased(self, x):
    return x @ self.base.weight.T + self.scale * change(self, x)


@exercise.mistake(
    "adapter after the base",
    "You feed the base layer's output to the adapter. The two run side by side, and both read `x`.",
)
@layer_that
def in_series(self, x):
    return self.base(x) + self.scale * change(self, self.base(x))


@exercise.mistake(
    "input as a column",
    "You put `x` on the right, as the equation does, and that works only for a single vector. Its "
    "`inputs` axis is the last, so it belongs on the left of the product.",
)
@layer_that
def as_column(self, x):
    return self.base(x) + self.scale * (self.lora_b @ (self.lora_a @ x))


@exercise.mistake(
    "full-size matrix built",
    "Your values are right, but you multiply the two factors together first. That makes a matrix "
    "as large as the weight at every call, and another for its gradient.",
)
@layer_that
def factors_first(self, x):
    return self.base(x) + self.scale * x @ (self.lora_b @ self.lora_a).T


@exercise.cases
def cases(rng):
    for shape, outputs in [((3, 4, 5), 7), ((5, 5), 5), ((5,), 7)]:
        shapes = [shape, (outputs, 5), (outputs,), (2, 5), (outputs, 2)]
        arrays = tuple(rng.normal(size=shape) for shape in shapes)
        yield f"x of shape {shape}, with {outputs} outputs and a scale of 1.5", arrays


def output(answer, x, weight, bias, a, b):
    return answer(nn.Linear(weight, bias), a, b, 1.5)(x)


exercise.observe(output)


@exercise.rule("You build the full-size matrix. Multiply `x` by one factor, and then the other.")
def stays_thin(answer):
    shapes = [(3, 5), (7, 5), (7,), (2, 5), (7, 2)]
    arrays = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    steps = jax.make_jaxpr(lambda *arrays: output(answer, *arrays))(*arrays).eqns
    products = [
        step.outvars[0].aval.shape for step in steps if step.primitive.name == "dot_general"
    ]
    return not {(5, 7), (7, 5)} & set(products)
