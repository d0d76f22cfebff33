"""A loop that resumes exactly.

`state` is a dict like `start`, above. Its `"step"` is the number of steps already taken. Take
`steps` more, in a Python loop. Step number `n`, counting from 0, trains on `batch_at(n)`:

```python
model, opt_state, loss = update(model, opt_state, batch, key)
```

Give each step a different key, which comes from `state["key"]`. Return a **new** state with the
same four entries, and a list of this call's losses. Two steps and then four more must give exactly
what six steps give.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Suppose that `state` comes from an earlier call, which took two steps. Which batch is "
        "next, and which key? What must you return so that the call after this one can tell?",
        'Loop over `range(state["step"], state["step"] + steps)`, replacing `model` and '
        "`opt_state` each time. Either fold the step's number into the key, or split the key at "
        "each step and return the half that is left.",
        'Pass `batch_at(n)` and `jax.random.fold_in(state["key"], n)` to `update`. Then return a '
        "new dict with the latest model and optimiser state, the advanced step, and the same key.",
    ],
    explanation="All that a step uses is either carried in the state or computed from the step's "
    "number, so the loop can't tell whether it was ever stopped. With `fold_in` the key never has "
    "to change. Splitting works too, if you split once a step and return what is left.",
    jit=False,
)


@exercise.starter
def train_steps(state, update, batch_at, steps):
    """Returns (the state after `steps` more steps, a list of their losses)."""
    raise NotImplementedError


@exercise.reference
def reference(state, update, batch_at, steps):
    model, opt_state, losses = state["model"], state["opt_state"], []
    end = state["step"] + steps
    for step in range(state["step"], end):
        key = jax.random.fold_in(state["key"], step)
        model, opt_state, loss = update(model, opt_state, batch_at(step), key)
        losses.append(loss)
    return {"model": model, "opt_state": opt_state, "step": end, "key": state["key"]}, losses


@exercise.alternative
def by_splitting(state, update, batch_at, steps):
    state, losses = dict(state), []
    for _ in range(steps):
        state["key"], key = jax.random.split(state["key"])
        batch = batch_at(state["step"])
        state["model"], state["opt_state"], loss = update(
            state["model"], state["opt_state"], batch, key
        )
        state["step"] += 1
        losses.append(float(loss))
    return state, losses


def forgetting(entry, loop=reference):
    def answer(state, *rest):
        after, losses = loop(state, *rest)
        return after | {entry: state[entry]}, losses

    return answer


def with_key(choose):
    def answer(state, update, batch_at, steps):
        return reference(state, lambda *args: update(*args[:3], choose(state)), batch_at, steps)

    return answer


optimiser_lost = exercise.mistake(
    "optimiser state lost",
    "The optimiser state that `update` returns must go into the next step, and into the state that "
    "you return. Otherwise Adam's averages and the schedule start again.",
)
optimiser_lost(forgetting("opt_state"))


@optimiser_lost
def never_carried(state, update, batch_at, steps):
    def stale(model, opt_state, batch, key):
        model, _, loss = update(model, opt_state, batch, key)
        return model, opt_state, loss

    return reference(state, stale, batch_at, steps)


exercise.mistake(
    "old model returned",
    "The state that you return holds the model that you were given, so the training is thrown "
    "away.",
)(forgetting("model"))

step_lost = exercise.mistake(
    "step lost",
    'A resumed run would read its first batches again. Count on from `state["step"]`, and return '
    "the number of steps taken in all.",
    sign=lambda answer: batches(answer, 3, 2) == batches(answer, 0, 2),
)
step_lost(forgetting("step"))
step_lost(forgetting("step", by_splitting))


@step_lost
def counts_from_zero(state, *rest):
    return by_splitting(state | {"step": 0}, *rest)


@exercise.mistake(
    "step off by one",
    'Steps count from 0, so after `state["step"]` steps, that is also the number of the next one.',
)
def late(state, update, batch_at, steps):
    return reference(state, update, lambda step: batch_at(step + 1), steps)


key_lost = exercise.mistake(
    "key lost",
    "A resumed run gets other keys than an unbroken one. A step's key must not depend on where "
    "this call began or how long it is. If you split at each step, return the key that is left.",
)
key_lost(forgetting("key", by_splitting))

exercise.mistake(
    "key reused",
    "Several steps get the same key, so dropout zeroes the same places each time.",
    sign=lambda answer: not keys_differ(answer),
)(with_key(lambda state: state["key"]))


@exercise.mistake(
    "key ignored",
    'Your keys don\'t come from `state["key"]`, so every run would draw the same masks.',
)
def own_seed(state, *rest):
    return reference(state | {"key": jax.random.key(0)}, *rest)


@exercise.mistake(
    "state changed in place",
    "You write into the dict that you were given, so `start` would no longer be the start. Build a "
    "new dict, or copy it first.",
)
def in_place(state, *rest):
    after, losses = reference(state, *rest)
    state.update(after)
    return state, losses


ADAM = optax.adam(0.1)


@jax.jit
def fit_a_point(model, opt_state, batch, key):
    loss, grads = jax.value_and_grad(lambda model: ((model - batch) ** 2).sum())(model)
    updates, opt_state = ADAM.update(grads, opt_state)
    return model + updates, opt_state, loss


def point_at(step):
    return np.random.default_rng(int(step)).normal(size=2).astype(np.float32)


def state_at(step, seed=5):
    model = jnp.array([1.0, -2.0])
    key = jax.random.key(seed)
    return {"model": model, "opt_state": ADAM.init(model), "step": step, "key": key}


@exercise.cases
def cases(rng):
    yield "4 steps of a toy model from step 0", (0, 4)
    yield "2 steps of a toy model from step 3", (3, 2)


@exercise.observe
def outcome(answer, step, steps):
    result = answer(state_at(step), fit_a_point, point_at, steps)
    if not isinstance(result, tuple | list) or len(result) != 2 or not isinstance(result[0], dict):
        raise TypeError("Return two things: the new state, which is a dict, and the losses.")
    state, losses = result
    if missing := {"model", "opt_state", "step", "key"} - set(state):
        raise ValueError(f"The state that you return lacks {sorted(missing)}.")
    return {
        "model": state["model"],
        "opt_state": state["opt_state"],
        "step": int(state["step"]),
        "losses": np.array(losses, np.float32),
    }


def batches(answer, step, steps):
    return list(answer(state_at(step), lambda *args: args[:3], float, steps)[1])


def draws(answer, *lengths, seed=5):
    """A number drawn from each step's key, over calls of these lengths."""

    def draw(model, opt_state, batch, key):
        return model, opt_state, jax.random.uniform(key)

    state, drawn = state_at(0, seed), []
    for steps in lengths:
        state, losses = answer(state, draw, point_at, steps)
        drawn += map(float, losses)
    return drawn


@exercise.rule("Each step needs a key of its own.")
def keys_differ(answer):
    return len(set(draws(answer, 6))) == 6


@exercise.rule("Two steps and then four must use the keys that six steps use.")
def keys_resume(answer):
    return draws(answer, 2, 4) == draws(answer, 6)


@exercise.rule('The keys must come from `state["key"]`.')
def keys_follow_the_state(answer):
    return draws(answer, 2) != draws(answer, 2, seed=6)


@exercise.rule("Leave the state that you are given as it is, and return a new dict.")
def leaves_its_argument(answer):
    state = state_at(0)
    before = dict(state)
    answer(state, fit_a_point, point_at, 2)
    return all(state.get(name) is value for name, value in before.items())
