"""Reverse mode that nests.

`f` takes a list of numbers and returns one. Return its gradient at `xs`, as a list. `Reverse` does
the recording, and you write the rest:

1. Draw a new tag, start an empty tape, and call `f` on a list with a `Reverse` for each input.
2. Give the result a `cotangent` of 1, if it has your tag.
3. Walk the tape, and pass each number's cotangent back to its `parents`, a list of
   `(parent, slope)` pairs.
"""

from jaxtutor.course import catalog
from jaxtutor.course.exercise import Exercise

Traced, tag_of, apply, slopes = (
    catalog.earlier("Forward", name) for name in ["Traced", "tag_of", "apply", "slopes"]
)

exercise = Exercise(
    hints=[
        "The tape is a list, and each `Reverse` adds itself to it. A number's cotangent is "
        "complete only once everything that used it has been visited. Which order ensures that?",
        "Keep the list of inputs, `[Reverse(x, tag, tape) for x in xs]`. After the walk, their "
        "cotangents are the gradient. `parents` is a list of `(parent, slope)` pairs.",
        "For each `number` in `reversed(tape)`, and each of its parents, do "
        "`parent.cotangent += slope * number.cotangent`.",
    ],
    explanation="A number is recorded after its parents, so the reversed tape visits every use of "
    "a number before the number itself. Each use adds a term to its cotangent. The walk is made of "
    "`+` and `*`, so an outer call can trace it like any other code, and that is all it takes to "
    "get second derivatives.",
    jit=False,
)


@exercise.given
class Reverse(Traced):
    """A number that records, on a tape, which numbers it came from and with what slopes."""

    def __init__(self, value, tag, tape, parents=()):
        self.value, self.tag, self.tape, self.parents = value, tag, tape, parents
        self.cotangent = 0.0
        tape.append(self)

    def step(self, op, args):
        values = [arg.value if tag_of(arg) == self.tag else arg for arg in args]
        pairs = zip(args, slopes(op, *values), strict=True)
        parents = [(arg, slope) for arg, slope in pairs if tag_of(arg) == self.tag]
        return Reverse(apply(op, *values), self.tag, self.tape, parents)


@exercise.starter
def tape_gradient(f, xs):
    """The slope of f(xs) with respect to each number in the list xs, from one call of f."""
    raise NotImplementedError


@exercise.reference
def reference(f, xs):
    tag, tape = next(Traced.tags), []
    inputs = [Reverse(x, tag, tape) for x in xs]
    result = f(inputs)
    if tag_of(result) == tag:
        result.cotangent = 1.0
    for number in reversed(tape):
        for parent, slope in number.parents:
            parent.cotangent += slope * number.cotangent
    return [x.cotangent for x in inputs]


@exercise.alternative
def with_a_table(f, xs):
    tag, tape = next(Traced.tags), []
    totals = {f([Reverse(x, tag, tape) for x in xs]): 1.0}
    while len(tape) > len(xs):
        number = tape.pop()
        for parent, slope in number.parents:
            totals[parent] = totals.get(parent, 0.0) + totals.get(number, 0.0) * slope
    return [totals.get(x, 0.0) for x in tape]


def built_with(
    new_tag=lambda: next(Traced.tags),
    seeded=lambda result, tag, tape: [result] if tag_of(result) == tag else [],
    order=reversed,
    update=lambda old, slope, cotangent: old + slope * cotangent,
):
    def gradient(f, xs):
        tag, tape = new_tag(), []
        inputs = [Reverse(x, tag, tape) for x in xs]
        for number in seeded(f(inputs), tag, tape):
            number.cotangent = 1.0
        for number in order(tape):
            for parent, slope in number.parents:
                parent.cotangent = update(parent.cotangent, slope, number.cotangent)
        return [x.cotangent for x in inputs]

    return gradient


exercise.mistake(
    "cotangent overwritten",
    "A number that is used twice affects the result in two ways, and you keep only one. Each use "
    "must add to its cotangent.",
)(built_with(update=lambda old, slope, cotangent: slope * cotangent))

exercise.mistake(
    "tape walked forwards",
    "You pass on each cotangent while it is still 0. It comes from the numbers that were made "
    "later, so those must be visited first.",
)(built_with(order=list))

exercise.mistake(
    "chain rule left out",
    "You add the slope of one operation, as if its output were the final result. Scale it by how "
    "much that output matters.",
)(built_with(update=lambda old, slope, cotangent: old + slope))

exercise.mistake(
    "nothing to pass back",
    "Every cotangent stays 0. The walk needs a start: the slope of the result with respect to "
    "itself.",
)(built_with(seeded=lambda result, tag, tape: []))

last = exercise.mistake(
    "last entry taken for the result",
    "You start from the end of the tape. But `f` may compute something after its result, or "
    "return a number that is not on your tape. Start from what it returns.",
)
last(built_with(seeded=lambda result, tag, tape: tape[-1:]))
last(built_with(seeded=lambda result, tag, tape: tape[-1:] if tag_of(result) == tag else []))

foreign = exercise.mistake(
    "result's tag not tested",
    "When `f` ignores its inputs, its result is a plain float, or belongs to an outer call. "
    "Setting that number's cotangent spoils the outer call's gradient.",
)
foreign(built_with(seeded=lambda result, tag, tape: [result]))
foreign(built_with(seeded=lambda result, tag, tape: [result] if tag_of(result) >= 0 else []))

exercise.mistake(
    "one tag for every call",
    "Your calls share a tag, so an inner call passes its cotangents into the outer call's numbers. "
    "Each call needs a new one.",
)(built_with(new_tag=lambda: 0))


def with_unused_work(xs):
    result = xs[0] * xs[1]
    (result * xs[2]).sin()
    return result


PROGRAMS = {
    "the gradient of sin(x * y) * x + 2z": lambda grad, at: grad(
        lambda xs: (xs[0] * xs[1]).sin() * xs[0] + 2.0 * xs[2], at
    ),
    "the gradient of x * y, by a function that then computes something else": lambda grad, at: grad(
        with_unused_work, at
    ),
    "the gradient of x * d/dw (x * y * w)": lambda grad, at: grad(
        lambda xs: xs[0] * grad(lambda ws: xs[0] * xs[1] * ws[0], [2.0])[0], at
    ),
    "the gradient of z + d/dw (x * y)": lambda grad, at: grad(
        lambda xs: xs[2] + grad(lambda ws: xs[0] * xs[1], [2.0])[0], at
    ),
    "the gradient of the constant 5": lambda grad, at: grad(lambda xs: 5.0, at),
    "the first row of the Hessian of sin(x * y) * z": lambda grad, at: grad(
        lambda xs: grad(lambda ws: (ws[0] * ws[1]).sin() * ws[2], xs)[0], at
    ),
}


@exercise.observe
def observe(gradient, program, xs):
    found = PROGRAMS[program](gradient, xs)
    if any(tag_of(value) >= 0 for value in found):
        raise TypeError("Your gradient holds a traced number, after every call has returned.")
    return [float(value) for value in found]


@exercise.cases
def cases(rng):
    for program in PROGRAMS:
        xs = (rng.uniform(0, 0.3, 3) + [0.4, 1.3, 2]).round(2).tolist()
        yield f"{program}, at [x, y, z] = {xs}", (program, xs)


@exercise.rule("You call `f` more than once. One recording holds all that the gradient needs.")
def calls_once(gradient):
    calls = []
    gradient(lambda xs: calls.append(xs) or xs[0] * xs[1], [2.0, 3.0])
    return len(calls) == 1
