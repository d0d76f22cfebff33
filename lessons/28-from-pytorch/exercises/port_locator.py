"""Port the state_dict.

`state` maps the names printed above to NumPy arrays in PyTorch's layouts. Return a `Locator` of JAX
arrays that computes what the PyTorch module does in `eval()` mode. Read every size from the arrays,
since the check uses other sizes.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Write down each array's axes in PyTorch and here. `transpose` takes, for each new axis, "
        "the number of the old one. `num_batches_tracked` has no place in the port.",
        "The convolution needs `transpose(2, 3, 1, 0)`, and `head` needs `.T`. `hidden` needs "
        "more, since its inputs are in the order (channel, pixel), and ours are (pixel, channel).",
        "Reshape the weight of `hidden` to `(outputs, channels, -1)`, reverse those three axes, "
        "and merge the first two. There are as many channels as the convolution has biases.",
    ],
    explanation="Each array is moved with `transpose`, never with `reshape` alone. The input axis "
    "of `hidden` is really two axes, channel and pixel, so it is split, reordered and merged "
    "again. The running statistics are copied like any weight. `num_batches_tracked` plays no "
    "part in the output, and an integer leaf would stop `jax.grad`.",
    jit=False,
)


@exercise.given
class Conv(nn.Layer):
    kernel: jax.Array  # (height, width, in, out)
    bias: jax.Array

    def __call__(self, x):
        layout = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, self.kernel, (3, 3), "VALID", dimension_numbers=layout)
        return y + self.bias


@exercise.given
class BatchNorm(nn.Layer):
    scale: jax.Array
    bias: jax.Array
    mean: jax.Array
    var: jax.Array

    def __call__(self, x):
        return (x - self.mean) / jnp.sqrt(self.var + 1e-5) * self.scale + self.bias


@exercise.given
class Affine(nn.Layer):
    kernel: jax.Array  # (in, out)
    bias: jax.Array

    def __call__(self, x):
        return x @ self.kernel + self.bias


@exercise.given
class Locator(nn.Layer):
    conv: Conv
    norm: BatchNorm
    hidden: Affine
    head: Affine

    def __call__(self, images):
        x = images.transpose(0, 2, 3, 1)  # channels last, from here on
        x = jax.nn.relu(self.norm(self.conv(x)))
        return self.head(jax.nn.relu(self.hidden(x.reshape(len(x), -1))))


@exercise.starter
def port_locator(state):
    """The Locator that has the weights of this state_dict."""
    raise NotImplementedError


@exercise.reference
def reference(state):
    def arrays(layer, *names):
        return [jnp.asarray(state[f"{layer}.{name}"]) for name in names or ("weight", "bias")]

    weight, bias = arrays("conv")
    conv = Conv(weight.transpose(2, 3, 1, 0), bias)
    norm = BatchNorm(*arrays("norm", "weight", "bias", "running_mean", "running_var"))

    weight, bias = arrays("hidden")
    by_channel = weight.reshape(len(bias), len(conv.bias), -1)  # (out, channel, pixel)
    hidden = Affine(by_channel.transpose(2, 1, 0).reshape(-1, len(bias)), bias)

    weight, bias = arrays("head")
    return Locator(conv, norm, hidden, Affine(weight.T, bias))


@exercise.alternative
def variant(state, **changes):
    state = {name: np.asarray(array) for name, array in state.items()}
    order = np.arange(state["hidden.weight"].shape[1]).reshape(len(state["conv.bias"]), -1).T
    right = {
        "conv": np.einsum("oihw->hwio", state["conv.weight"]),
        "mean": state["norm.running_mean"],
        "var": state["norm.running_var"],
        "hidden": state["hidden.weight"].T[order.ravel()],
        "head": state["head.weight"].T,
    }
    it = right | {name: change(state, right[name]) for name, change in changes.items()}
    model = Locator(
        Conv(it["conv"], state["conv.bias"]),
        BatchNorm(state["norm.weight"], state["norm.bias"], it["mean"], it["var"]),
        Affine(it["hidden"], state["hidden.bias"]),
        Affine(it["head"], state["head.bias"]),
    )
    return jax.tree.map(jnp.asarray, model)


def changed(**changes):
    return functools.partial(variant, **changes)


def made_up(rng, inputs, channels, height, width, pixels, hidden):
    shapes = {
        "conv.weight": (channels, inputs, height, width),
        "conv.bias": channels,
        **{f"norm.{name}": channels for name in ("weight", "bias", "running_mean", "running_var")},
        "hidden.weight": (hidden, channels * pixels),
        "hidden.bias": hidden,
        "head.weight": (6, hidden),
        "head.bias": 6,
    }
    state = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    state["norm.running_var"] = 2 + abs(state["norm.running_var"])
    return state | {"norm.num_batches_tracked": np.array(100)}


def wrong(*names):
    """A sign: that one of these arrays is not what it should be."""

    def sign(answer):
        state = made_up(np.random.default_rng(0), 2, 3, 4, 5, 7, 8)
        yours, right = ported(answer, state), ported(reference, state)
        return any(not np.array_equal(yours[name], right[name]) for name in names)

    return sign


layout = exercise.mistake(
    "convolution layout",
    "PyTorch's kernel is `(out, in, height, width)`, and ours is `(height, width, in, out)`. "
    "`reshape` moves no numbers, and `.T` also swaps the height with the width.",
    sign=wrong("conv.kernel"),
)
layout(changed(conv=lambda state, _: state["conv.weight"]))
layout(changed(conv=lambda state, _: state["conv.weight"].T))
layout(changed(conv=lambda state, right: state["conv.weight"].reshape(right.shape)))

transposed = exercise.mistake(
    "Linear transposed",
    "PyTorch keeps a linear weight as `(out, in)`, and `Affine` wants `(in, out)`. With a square "
    "weight, or after a `reshape`, no error would tell you.",
    sign=wrong("head.kernel"),
)
transposed(changed(head=lambda _, right: right.T, hidden=lambda _, right: right.T))
transposed(changed(head=lambda _, right: right.T.reshape(right.shape)))

exercise.mistake(
    "flatten order",
    "The kernel of `hidden` has its rows in the wrong order. PyTorch flattens one whole channel "
    "after another, and `Locator` one whole pixel after another.",
    sign=wrong("hidden.kernel"),
)(changed(hidden=lambda state, _: state["hidden.weight"].T))

statistics = exercise.mistake(
    "running statistics not copied",
    "`mean` and `var` should be the running statistics, just as they are stored. They are not "
    "parameters, but the output depends on them.",
    sign=wrong("norm.mean", "norm.var"),
)
statistics(changed(mean=lambda _, right: 0 * right, var=lambda _, right: 0 * right + 1))
statistics(changed(var=lambda _, right: right**0.5))

exercise.mistake("still NumPy", "Every array is in its place, but some are NumPy's and not JAX's.")(
    lambda state: jax.tree.map(np.asarray, variant(state))
)


@exercise.cases
def cases(rng):
    yield "a model whose sizes all differ", (made_up(rng, 2, 3, 4, 5, 7, 8),)
    yield "a model with square weights", (made_up(rng, 3, 3, 3, 3, 2, 6),)


@exercise.observe
def ported(answer, state):
    model = answer({name: np.asarray(array) for name, array in state.items()})
    if not callable(model):
        return model
    leaves = jax.tree.leaves_with_path(model)
    return {jax.tree_util.keystr(path).lstrip("."): leaf for path, leaf in leaves}


@exercise.rule("The leaves should be JAX arrays.")
def converts(answer):
    model = answer(made_up(np.random.default_rng(0), 2, 3, 4, 5, 7, 8))
    return all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(model))
