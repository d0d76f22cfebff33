"""Fill the outline.

`params` is a flat dict under GPT-2's names, and `outline` is a `jt.Transformer` of the same sizes
with only a shape at each leaf. Return the outline with every leaf replaced by the right array, in
that leaf's shape.

`their_name`, in the cell, gives GPT-2's name for each of our paths. The matrices inside the blocks
need converting. The two tables are already the right way round, and a vector has no way round.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Write an inner function `fill(path, leaf)` that returns the array for one path, and give "
        "it to `jt.select(outline).parameters().apply(fill, with_path=True)`.",
        'Only the linear layers have paths that end in `".weight"`: our norms have a `scale`, and '
        "the tables are `embedding` and `embed.position_table`.",
        "In `fill`, look up `params[their_name(path)]`. Transpose it if it is a linear layer's "
        "weight, whatever its shape. After that, reshape it to `leaf.shape`.",
    ],
    explanation="Walking the outline, and not the checkpoint, means that no leaf can be forgotten. "
    "What gets transposed is decided by the kind of layer, so the square weight is treated like "
    "the rest. Once the outputs are first, `reshape` only splits an axis where it stands, into "
    "parts and heads.",
    forbidden=[jt.load_pretrained],
    jit=False,
)


@exercise.given
def their_name(path):
    """As in "blocks.3.mlp.up.bias" -> "h.3.mlp.c_fc.bias"."""
    if path in ("embedding", "embed.position_table"):
        return "wte.weight" if path == "embedding" else "wpe.weight"
    for ours, theirs in {
        "blocks": "h",
        "attention.norm": "ln_1",
        "attention.qkv": "attn.c_attn",
        "attention.out": "attn.c_proj",
        "mlp.norm": "ln_2",
        "mlp.up": "mlp.c_fc",
        "mlp.down": "mlp.c_proj",
        "norm": "ln_f",  # the only one left by now
        "scale": "weight",
    }.items():
        path = path.replace(ours, theirs)
    return path


@exercise.starter
def port_gpt2(params, outline):
    """The outline as a working model, with its weights taken from `params`."""
    raise NotImplementedError


@exercise.reference
def reference(params, outline):
    def fill(path, leaf):
        array = jnp.asarray(params[their_name(path)])
        if path.endswith(".weight"):  # a linear layer: from (inputs, outputs) to (outputs, inputs)
            array = array.T
        return array.reshape(leaf.shape)

    return jt.select(outline).parameters().apply(fill, with_path=True)


def port(convert, params, outline):
    def fill(path, leaf):
        name = their_name(path)
        return convert(name, np.asarray(params[name]), leaf.shape).reshape(leaf.shape)

    return jt.select(outline).parameters().apply(fill, with_path=True)


def converting(convert):
    return functools.partial(port, convert)


@exercise.alternative
@converting
def by_their_names(name, array, shape):
    return array.T if name.startswith("h.") else array


@exercise.mistake(
    "nothing transposed",
    "You reshape each weight to fit, which keeps its numbers in their old order. Inputs and "
    "outputs have to change places first.",
)
@converting
def reshaped(name, array, shape):
    return array


@exercise.mistake(
    "square weight not transposed",
    "All is right but `attention.out`. It is square, so it fits as it is, but its inputs and "
    "outputs are still the wrong way round. Decide by the kind of layer, and not by the shape.",
)
@converting
def by_shape(name, array, shape):
    return array.T if name.startswith("h.") and len(set(array.shape)) > 1 else array


tables = exercise.mistake(
    "table transposed",
    "You transpose the token or position table too. They have a row for each token or position in "
    "both models. GPT-2 calls them `weight`, but they are not linear layers.",
)
tables(converting(lambda name, array, shape: array.T))
tables(converting(lambda name, array, shape: array if name == "wte.weight" else array.T))

only_some = exercise.mistake(
    "only some transposed",
    "The attention's weights are reshaped but not transposed. All four linear layers of a block "
    "are stored the same way, however many axes ours have.",
)
only_some(converting(lambda name, array, shape: array.T if ".mlp." in name else array))


@exercise.mistake(
    "reshaped first",
    "You split the heads and then take `.T`, which reverses all of the axes, so that parts and "
    "heads are mixed up. Transpose while the weight is still a matrix.",
)
@converting
def reversed_axes(name, array, shape):
    is_weight = name.startswith("h.") and array.ndim == 2
    return array.reshape(shape[::-1]).T if is_weight else array


@exercise.mistake(
    "heads not split",
    "You leave the attention's arrays flat, but ours have an axis for the heads. Each array must "
    "end in its leaf's shape, so `resize=True` is not the cure.",
)
def flat(params, outline):
    def fill(path, leaf):
        array = params[their_name(path)]
        return array.T if path.endswith(".weight") else array

    return jt.select(outline).parameters().apply(fill, with_path=True)


@exercise.mistake(
    "outline returned",
    "Your model still has shapes where its arrays should be. `apply` leaves the outline as it is, "
    "and returns a new tree: that is the one to return.",
    sign=lambda answer: isinstance(answer(checkpoint(), OUTLINE).embedding, jax.ShapeDtypeStruct),
)
def unfilled(params, outline):
    return outline


CONFIG = jt.TransformerConfig(vocab=11, context=7, layers=2, heads=2, width=8)
OUTLINE = jax.eval_shape(lambda: jt.Transformer.init(CONFIG, jax.random.key(0)))
MATRICES = {
    "attn.c_attn": (8, 24),
    "attn.c_proj": (8, 8),
    "mlp.c_fc": (8, 32),
    "mlp.c_proj": (32, 8),
}


def by_path(model):
    leaves = jt.select(model).parameters()
    return dict(zip(leaves.paths, leaves.get(), strict=True))


def checkpoint():
    shapes = {their_name(path): (leaf.size,) for path, leaf in by_path(OUTLINE).items()}
    shapes |= {f"h.{i}.{name}.weight": shape for i in range(2) for name, shape in MATRICES.items()}
    shapes |= {"wte.weight": (11, 8), "wpe.weight": (7, 8)}
    rng = np.random.default_rng(0)
    return {name: np.float32(rng.normal(size=shape)) for name, shape in shapes.items()}


@exercise.cases
def cases(rng):
    yield "a GPT-2 of 2 blocks and width 8", (checkpoint(),)


@exercise.observe
def weights(answer, params):
    model = answer(params, OUTLINE)
    if not isinstance(model, jt.Transformer):
        return model
    return {
        path: "only a shape" if isinstance(leaf, jax.ShapeDtypeStruct) else leaf
        for path, leaf in by_path(model).items()
    }
