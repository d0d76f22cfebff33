"""A running mean.

Finish this layer. `x` has shape `(batch, width)`, and the state `mean` has shape `(width,)`: one
mean for each feature. Update it by the formula above, with `self.rate` as $r$, and return `x` minus
the **new** mean. Return only that array: the handler takes care of returning the state.
"""

import jax.numpy as jnp

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "There are three steps: read the old mean, write the new one, and use the new one.",
        "Read with `self.mean.get()`. The batch's own mean is over axis 0.",
        "Compute `new = (1 - self.rate) * self.mean.get() + self.rate * x.mean(axis=0)`. Pass it "
        "to `self.mean.set`, and subtract it from `x`.",
    ],
    explanation="`get` and `set` look like reading and changing a variable, but both are requests. "
    "Stateful keeps the latest value during the call, and puts it into the new body that it "
    "returns. The layer that you called is never changed.",
)


@exercise.starter
class RunningMean(nn.Layer):
    mean: fx.State
    rate: float = nn.static()

    def __call__(self, x):
        raise NotImplementedError


@exercise.reference
class Reference(nn.Layer):
    mean: fx.State
    rate: float = nn.static()

    def __call__(self, x):
        new = (1 - self.rate) * self.mean.get() + self.rate * x.mean(axis=0)
        self.mean.set(new)
        return x - new


@exercise.alternative
class ByTheGap(Reference):
    def __call__(self, x):
        self.mean.set(self.mean.get() + self.rate * jnp.mean(x - self.mean.get(), 0))
        return x - self.mean.get()


def blend(old, x, rate, axis=0):
    return (1 - rate) * old + rate * x.mean(axis)


@exercise.mistake(
    "old state used",
    "You store the right mean, but subtract the one from before this batch.",
)
class Stale(Reference):
    def __call__(self, x):
        old = self.mean.get()
        self.mean.set(blend(old, x, self.rate))
        return x - old


@exercise.mistake(
    "state never set",
    "Your output is right, but the layer forgets the batch: the handler returns the old state. "
    "Tell it about the new mean.",
)
class Forgets(Reference):
    def __call__(self, x):
        return x - blend(self.mean.get(), x, self.rate)


@exercise.mistake(
    "weights swapped",
    "You give the weight `rate` to the old mean. It is the share of the new batch.",
)
class Swapped(Reference):
    def __call__(self, x):
        self.mean.set(blend(self.mean.get(), x, 1 - self.rate))
        return x - self.mean.get()


def over(axis):
    class OtherAxis(Reference):
        def __call__(self, x):
            self.mean.set(blend(self.mean.get(), x, self.rate, axis))
            return x - self.mean.get()

    return OtherAxis


wrong_axis = exercise.mistake(
    "wrong axis", "Each feature needs its own mean, taken over the examples of the batch."
)
wrong_axis(over(None))
wrong_axis(over(1))


@exercise.mistake(
    "value read during a call",
    "`.value` is for reading a state after the call. During it the handler holds the value, so "
    "you have to ask for it.",
)
class ReadsValue(Reference):
    def __call__(self, x):
        self.mean.set((1 - self.rate) * self.mean.value + self.rate * x.mean(axis=0))
        return x - self.mean.get()


@exercise.mistake(
    "field assigned",
    "A layer is frozen, so its fields can't be assigned. Send the new value through the request.",
)
class Assigns(Reference):
    def __call__(self, x):
        self.mean = blend(self.mean.get(), x, self.rate)
        return x - self.mean


@exercise.cases
def cases(rng):
    yield "5 examples of width 3", (rng.normal(size=3), rng.normal(2, size=(5, 3)), 0.25)
    yield "3 examples of width 3", (rng.normal(size=3), rng.normal(2, size=(3, 3)), 0.1)


@exercise.observe
def one_call(answer, mean, x, rate):
    output, updated = fx.Stateful(answer(fx.State(mean), rate=rate))(x)
    return {"output": output, "new mean": updated.mean.value}
