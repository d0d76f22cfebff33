"""Find the damaged array.

One array in `broken` has the wrong values. Find it in the explorer, press **Copy path**, and put
the path in quotes in place of the `...`. A path looks like `"blocks.0.up.bias"`.
If you can't use the explorer, the cell after the check prints what you need.
"""

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "No array holds NaN, and the layer that overflows is healthy. Its input was already huge.",
        "Go through the blocks from 0, with **Show its output** on. Where does the size first jump "
        "from about 1 to thousands?",
        "In that block, `up` still gives small numbers. Look at the arrays of the other layer, and "
        "compare them with their twins in another block.",
    ],
    explanation="Block 0's output is of a healthy size, and block 1's is in the thousands. Within "
    "block 1, `up` is still fine and `down` is not, and the weight of `down` is 10,000 times too "
    "large. Each later block then squares what it gets, until the last one overflows.",
)

# The paths of the lesson's model, in the order in which they run.
LAYERS = [f"blocks.{block}.{layer}" for block in range(6) for layer in ("up", "down")]
ARRAYS = [f"{layer}.{array}" for layer in LAYERS for array in ("weight", "bias")]
NODES = ["blocks", *(f"blocks.{block}" for block in range(6)), *LAYERS, *ARRAYS]
DAMAGED = "blocks.1.down.weight"

exercise.starter(...)
exercise.reference(DAMAGED)
exercise.alternative(f" {DAMAGED} ")


def exists(path):
    return str(path).strip() in NODES


def is_around(path):
    return DAMAGED.startswith(f"{path.strip()}.")


def is_downstream(path):
    return path.strip() >= "blocks.2"


wrong_path = exercise.mistake(
    "wrong path",
    "The model has nothing at that path. A path is names and numbers joined by dots, as in "
    "`blocks.0.up.bias`, and **Copy path** gives it exactly.",
)
wrong_path("blocks[1].down.weight")
wrong_path("broken.blocks.1.down.weight")

parent = exercise.mistake(
    "a layer, not a leaf",
    "The damage is in there. Keep opening that row until you reach a single array.",
)
parent("blocks.1")
parent("blocks.1.down")

symptom = exercise.mistake(
    "the symptom downstream",
    "The numbers that come out there are huge, but so were those that went in, and its own arrays "
    "are healthy. Go back to the first layer that turns an ordinary input into a huge output.",
)
symptom("blocks.5")
symptom("blocks.5.down.weight")
symptom("blocks.2.up.weight")

exercise.mistake(
    "the right block, but a healthy part",
    "The trouble does start in this block. Click each of its four arrays, and compare its `std` "
    "with that of its twin in another block.",
)("blocks.1.up.weight")

exercise.mistake(
    "too early", "Everything is still of an ordinary size there. The trouble starts further on."
)("blocks.0.down.weight")


@exercise.rule('The answer is a path in quotes, such as "blocks.0.up.bias".')
def is_text(path):
    return isinstance(path, str)


@exercise.rule("The model has nothing at that path.")
def is_in_the_model(path):
    return exists(path)


@exercise.rule("That lies after the damage.")
def is_not_downstream(path):
    return not (exists(path) and is_downstream(path))


@exercise.rule("That lies before the damage.")
def is_not_upstream(path):
    return not (exists(path) and path.strip().startswith("blocks.0"))


@exercise.rule("That is not an array.")
def is_not_a_parent(path):
    return not (exists(path) and is_around(path))


@exercise.rule("That is not the damaged array.")
def is_damaged(path):
    return str(path).strip() == DAMAGED
