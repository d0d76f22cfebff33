"""Count the calls.

A layer calls a `Tick` to say "I ran". Finish the handler `CountTicks(body, name)`. Called on `x`,
it returns a pair: the body's result, and how many times the Ticks with its `name` were called.

Every step of a scan counts, and so does every lane of a vmap. Ticks with another name must be left
for another handler. A Tick sends no arrays, so its step takes only the state and the call.
"""

import math

import jax
import jax.numpy as jnp

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Start from `Penalised`. What is the state here, and how much does one step add to it?",
        "The state is the count, from 0. One step stands for all the lanes in `call.lanes`. "
        "`serves` compares two names.",
        "The step returns `fx.Reply(state=count + math.prod(call.lanes))`, and `serves` returns "
        "`request.name == self.name`. `__call__` is as in `Penalised`.",
    ],
    explanation="The count is the handler's state, so `thread` carries it through every scan, and "
    "it grows when the program runs and not when it is traced. A vmap makes one request for all "
    "its lanes, so the step adds their number. `serves` lets Ticks with other names pass outward.",
)


@exercise.given
class Tick(fx.Request):
    name: str = nn.static()

    def __call__(self):
        self.perform(in_vmap="each", one_way=True)


@exercise.starter
class CountTicks(nn.Wrapper, fx.Handler):
    handles = Tick
    name: str = nn.static()

    def serves(self, request):
        raise NotImplementedError

    @staticmethod
    def step(count, call):
        raise NotImplementedError

    def __call__(self, x):
        raise NotImplementedError


@exercise.reference
class Reference(nn.Wrapper, fx.Handler):
    handles = Tick
    name: str = nn.static()

    def serves(self, request):
        return request.name == self.name

    @staticmethod
    def step(count, call):
        return fx.Reply(state=count + math.prod(call.lanes))

    def __call__(self, x):
        y, count, _ = self.thread(lambda wired: wired.body(x), self.step, 0)
        return y, count


@exercise.alternative
class ByTheLog(Reference):
    def __call__(self, x):
        y, _, log = self.thread(
            lambda wired: wired.body(x), lambda _, call: fx.Reply(log=jnp.ones(call.lanes))
        )
        return y, sum(ones.sum() for ones in jax.tree.leaves(log))


@exercise.mistake(
    "requests counted, not calls",
    "You count the Tick fields in the tree. One field can be called many times.",
)
class Fields(Reference):
    def __call__(self, x):
        return super().__call__(x)[0], len(self.requests())


def ignores_the_length(answer):
    short, long = (answer(scanned(ticking(answer), n), "a")(jnp.ones(3))[1] for n in (2, 5))
    return 0 < short == long


@exercise.mistake(
    "traces counted, not calls",
    "Your count is the same however many steps a scan takes. Python in a step runs only while it "
    "is traced. Keep the count in the state that `thread` carries, and add to it.",
    sign=ignores_the_length,
)
class Traces(Reference):
    def __call__(self, x):
        calls = []
        y, _, _ = self.thread(lambda wired: wired.body(x), lambda *_: fx.Reply(calls.append(1)))
        return y, len(calls)


@exercise.mistake(
    "lanes not counted",
    "You count a whole vmap as one call. The step runs once for all of its lanes.",
)
class OneForAll(Reference):
    @staticmethod
    def step(count, call):
        return fx.Reply(count + 1)


@exercise.mistake(
    "lanes added",
    "A vmap of 2 around a vmap of 3 makes 6 calls, and no vmap at all makes 1. Their sizes "
    "multiply.",
)
class Added(Reference):
    @staticmethod
    def step(count, call):
        return fx.Reply(count + (sum(call.lanes) or 1))


@exercise.mistake(
    "another handler's requests taken",
    "You answer every Tick, whatever its name, so a handler further out never gets its own.",
)
class Greedy(Reference):
    def serves(self, request):
        return True


@exercise.mistake(
    "unwired body called",
    "You call `self.body`, whose requests lead nowhere. `run` is given a wired copy of the "
    "handler: call the body of that.",
)
class Unwired(Reference):
    def __call__(self, x):
        return self.thread(lambda wired: self.body(x), self.step, 0)[:2]


@exercise.mistake(
    "no Reply",
    "Your `step` returns the bare count. Wrap the new state in an `fx.Reply`, as `Penalised` does.",
)
class Bare(Reference):
    @staticmethod
    def step(count, call):
        return count + math.prod(call.lanes)


@exercise.mistake("log returned", "`thread` returns three things. Return only the first two.")
class WithLog(Reference):
    def __call__(self, x):
        return self.thread(lambda wired: wired.body(x), self.step, 0)


class Ticking(nn.Layer):
    tick: fx.Request

    def __call__(self, x):
        self.tick()
        return x + 1


class EachRow(nn.Layer):
    row: nn.Layer

    def __call__(self, xs):
        return jax.vmap(self.row)(xs)


def ticking(answer, name="a"):
    return Ticking(answer.handles(name))  # the learner's Tick is not the one in this file


def scanned(layer, steps):
    return nn.Stack(layer, steps)


MODELS = {
    "two layers that tick once each": lambda layer: nn.Sequential([layer, layer]),
    "a scan of 5 steps": lambda layer: scanned(layer, 5),
    "a vmap of 2 around a vmap of 3": lambda layer: EachRow(EachRow(layer)),
}


@exercise.cases
def cases(rng):
    for label, build in MODELS.items():
        yield label, (build, rng.normal(size=(2, 3)))


@exercise.observe
def counted(answer, build, x):
    result = answer(build(ticking(answer)), "a")(x)
    if not isinstance(result, tuple | list) or len(result) != 2:
        return result
    return {"result": result[0], "count": jnp.asarray(result[1], float)}


@exercise.rule('With a handler of "b" inside a handler of "a", each must count only its own Ticks.')
def leaves_the_others(answer):
    body = nn.Sequential([ticking(answer, name) for name in "abb"])
    (_, inner), outer = answer(answer(body, "b"), "a")(jnp.ones((2, 3)))
    return (outer, inner) == (1, 2)
