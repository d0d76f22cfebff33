"""Find the largest array.

Use the explorer to find the single array that holds the most parameters. Press **Copy path** in the
inspector, and paste it, in quotes, in place of the `...`. If several tie, any of them will do.
"""

import contextlib

import jax

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "An array's row has a shape, such as `f32[width 64]`, and no arrow. Follow the long bars.",
        "Open `blocks`, then either block. Which of its two halves is larger?",
        "Look inside `blocks.0.mlp`. The path that you want ends in `.weight`.",
    ],
    explanation="An array's size is the product of its axes. Each MLP widens a vector from 64 "
    "numbers to 256 and narrows it again, so its `up` and `down` weights hold 16,384 each. That "
    "beats attention's `qkv`, with 12,288, and the embedding, with 6,144.",
)

# The shapes of the lesson's model.
config = jt.TransformerConfig(vocab=96, context=32, layers=2, heads=4, width=64)
shapes = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))

exercise.starter(...)
exercise.reference("blocks.0.mlp.up.weight")
exercise.alternative("blocks.1.mlp.down.weight")

parent = exercise.mistake(
    "a parent",
    "That row is a layer, and its count is the total of all the arrays inside it. Keep opening it "
    "until you reach a row that has a shape.",
)
parent("blocks")
parent("blocks.0.mlp.up")

smaller = exercise.mistake(
    "a smaller array",
    "That is an array, but another holds more numbers. An array's size is the product of its axes, "
    "not how many axes it has, and folded rows can hide large ones.",
)
smaller("embedding")
smaller("blocks.0.attention.qkv.weight")


def node_at(path):
    return jt.select(shapes, path.strip()).get()


@exercise.rule('The answer is a path in quotes, such as "norm.scale".')
def is_text(path):
    return isinstance(path, str)


@exercise.rule(
    "The model has no single node at that path. A path is keys joined by dots, as in "
    "`blocks.0.mlp`, and the inspector's Copy path button gives it exactly."
)
def exists(path):
    with contextlib.suppress(ValueError, LookupError):
        return len(jt.select(shapes, path.strip())) == 1
    return False


@exercise.rule("That node is not an array.")
def is_an_array(path):
    return hasattr(node_at(path), "shape")


@exercise.rule("That is not the largest array.")
def is_the_largest(path):
    return node_at(path).size == max(leaf.size for leaf in jax.tree.leaves(shapes))
