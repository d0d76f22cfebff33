"""Average the real tokens.

`x` and `mask` are named arrays. `x` has an axis `"seq"` and any others, such as `"batch"` and
`"width"`. `mask` has `"seq"` and perhaps some of those others, and holds 1.0 at real tokens and 0.0
at padding. Every sentence has at least one real token.

Return each sentence's average over its real tokens, as a named array with all the axes of `x` but
`"seq"`. That is the only name that your code needs, and there is no need to unwrap anything.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise
from jaxtutor.nn import named

exercise = Exercise(
    hints=[
        "Start from the line for a single sentence, above. Over which axis should each sum run?",
        "`x * mask` matches the axes by name, so it needs no reshaping. A `.sum()` with no name "
        "would add up the whole batch.",
        'Sum `x * mask` over `"seq"`, and divide by the sum of `mask` over the same axis.',
    ],
    explanation="The product matches the mask to `x` by name, and repeats it along the axes that "
    'it lacks. Both sums remove only `"seq"`, so the division pairs each sentence\'s total with '
    "its own count. No other axis is mentioned, so the same line serves any number of them.",
    jit=False,
)


@exercise.starter
def pool_by_name(x, mask):
    """The average of x over "seq", counting only the positions where mask is 1."""
    raise NotImplementedError


@exercise.reference
def reference(x, mask):
    return (x * mask).sum("seq") / mask.sum("seq")


@exercise.alternative
def as_a_weighted_sum(x, mask):
    return named.dot(x, mask / mask.sum("seq"), "seq")


@exercise.mistake(
    "divided by the full length",
    "You zero the padding, but still count it, so short sentences shrink toward 0. Divide by the "
    "number of real tokens.",
)
def full_length(x, mask):
    return (x * mask).mean("seq")


padding = exercise.mistake(
    "padding included", "The padding's values are in your total. Zero them before you add up."
)
padding(lambda x, mask: x.mean("seq"))
padding(lambda x, mask: x.sum("seq") / mask.sum("seq"))

whole = exercise.mistake(
    "every axis summed",
    "A sum with no name runs over all axes, and so mixes the sentences. Each sentence has its own "
    "total and its own count.",
)
whole(lambda x, mask: (x * mask).sum("seq") / mask.sum())
whole(lambda x, mask: (x * mask).sum() / mask.sum())

positional = exercise.mistake(
    "positional axis",
    "Your code relies on one layout, and breaks when `x` has other axes. Stay with named arrays, "
    'and mention no axis but `"seq"`.',
    sign=lambda answer: {"data", "unwrap"} & set(answer.__code__.co_names),
)


@positional
def one_layout(x, mask):
    plain, real = x.unwrap("batch", "seq", "width"), mask.unwrap("batch", "seq")[..., None]
    return named.wrap((plain * real).sum(axis=1) / real.sum(axis=1), "batch", "width")


@exercise.mistake("sum for mean", "You add up the real tokens. Now divide by how many there are.")
def total(x, mask):
    return (x * mask).sum("seq")


by_number = exercise.mistake(
    "axis given as for a plain array",
    "A named array's axes have no numbers, and its methods take no `axis=`. Give just the name.",
)
by_number(lambda x, mask: (x * mask).sum(1) / mask.sum(1))
by_number(lambda x, mask: (x * mask).sum(axis="seq") / mask.sum(axis="seq"))


@exercise.mistake(
    "named array given to jnp",
    "`jnp` functions know nothing of names, and converting to a plain array would lose them. Use "
    "the named array's own methods, from the table above.",
)
def with_jnp(x, mask):
    return jnp.sum(x * mask, "seq") / jnp.sum(mask, "seq")


@exercise.cases
def cases(rng):
    mask = named.wrap(jnp.array([[1.0, 1, 1, 0], [0, 1, 1, 0]]), "batch", "seq")
    for names in [("batch", "seq", "width"), ("batch", "seq", "head")]:
        yield f"x with axes {names}", (named.wrap(rng.normal(size=(2, 4, 3)), *names), mask)


@exercise.observe
def axes_and_values(answer, x, mask):
    pooled = answer(x, mask)
    if not isinstance(pooled, named.NamedArray):
        return pooled
    return {"named axes": ", ".join(pooled.names), "values": pooled.data}
