"""Compare every pair, for each example in a batch.

`queries` has shape `(batch, query, dim)`, and `items` has shape `(batch, item, dim)`. Within each
example, take the dot product of every query with every item. Return an array of shape
`(batch, query, item)`. One `jnp.einsum` is enough.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "There are four different axes here. Give each a letter, and write out the two inputs.",
        "A dot product pairs off `dim` and sums it. The batch is paired off and kept. Queries and "
        "items meet in every combination, so their letters differ.",
        'The inputs are `"bqd,bid"`. After the arrow, list the three axes that you keep, in order.',
    ],
    explanation="`d` is in both inputs and not in the output, so it is multiplied and summed: that "
    "is the dot product. `b` is in both inputs and in the output, so each example meets only "
    "itself. `q` and `i` are each in one input, which gives every combination of the two.",
)


@exercise.starter
def batched_similarity(queries, items):
    """(batch, query, dim) and (batch, item, dim) -> (batch, query, item)."""
    raise NotImplementedError


@exercise.reference
def reference(queries, items):
    return jnp.einsum("bqd,bid->bqi", queries, items)


@exercise.alternative
def mapped(queries, items):
    return jax.vmap(lambda q, i: q @ i.T)(queries, items)


def einsum(spec):
    return lambda queries, items: jnp.einsum(spec, queries, items)


summed = exercise.mistake(
    "batch summed",
    "You add the examples together. Any letter that is missing after the arrow is summed over, and "
    "each example should keep its own table.",
)
summed(einsum("bqd,bid->qi"))

order = exercise.mistake(
    "output order",
    "Your numbers are right, but the axes are in another order. They come out just as you write "
    "them after the arrow, and the task asks for batch, query, item.",
)
for output in ["biq", "qib", "qbi", "iqb", "ibq"]:
    order(einsum(f"bqd,bid->{output}"))

crossed = exercise.mistake(
    "examples mixed",
    "One example's queries meet the other examples' items. Two axes are paired off only when they "
    "have the same letter.",
)
crossed(einsum("bqd,cid->bqi"))
crossed(einsum("bqd,cid->bqci"))

exercise.mistake(
    "dim not matched",
    "You sum each vector on its own, and multiply the sums. A dot product multiplies matching "
    "entries first, so the two `dim` axes must move together.",
)(einsum("bqd,bie->bqi"))

exercise.mistake(
    "dim not summed",
    "You have all of the products, but a dot product also adds them up. Which letter should be "
    "missing from the output?",
)(einsum("bqd,bid->bqid"))

paired = exercise.mistake(
    "queries paired with items",
    "The query axis and the item axis share a letter, so query 0 meets only item 0. To get every "
    "combination, they need different letters.",
)
paired(einsum("bqd,bqd->bq"))

exercise.mistake(
    "every axis transposed",
    "`.T` reverses all three axes, so the batch ends up last. Only `item` and `dim` should trade "
    "places, and an einsum needs no transpose at all.",
)(lambda queries, items: queries @ items.T)


@exercise.cases
def cases(rng):
    for batch, query, item, dim in [(2, 3, 5, 4), (3, 3, 3, 3)]:
        arrays = rng.normal(size=(batch, query, dim)), rng.normal(size=(batch, item, dim))
        yield f"batch {batch}, query {query}, item {item} and dim {dim}", arrays
