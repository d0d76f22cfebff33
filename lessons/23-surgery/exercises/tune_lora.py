"""Train only the adapters.

`model` holds some `LoRALinear` layers, whose factors the pattern `"**.lora_*"` picks. `loss(model)`
returns a scalar, and `optimizer` is any from optax. Take `steps` steps that train the factors, and
leave every other weight exactly as it is.

Return `(tuned, losses)`: the whole model, and a list of the loss before each step.
"""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise


class LoRALinear(nn.Layer):
    """Stands in for the learner's class. A learner's copy of the course has no reference to use."""

    base: nn.Linear
    lora_a: jax.Array
    lora_b: jax.Array
    scale: float = nn.static()

    def __call__(self, x):
        return self.base(x) + jnp.einsum(
            ",or,ri,...i->...o", self.scale, self.lora_b, self.lora_a, x
        )


exercise = Exercise(
    hints=[
        "Partition the model once, at the start. From then on it is an ordinary training loop, in "
        "which the adapters play the part of the parameters. Combine once more at the end.",
        "Differentiate `lambda adapters: loss(jt.combine(adapters, frozen))` with "
        "`jax.value_and_grad`. The optimiser's `init` and `update` see only the adapters.",
        "A step is `updates, state = optimizer.update(grads, state, adapters)` and then "
        "`adapters = optax.apply_updates(adapters, updates)`. Carry both `adapters` and `state` "
        "to the next step, and return `jt.combine(adapters, frozen)` with the losses.",
    ],
    explanation="The optimiser never sees the frozen weights, so not even weight decay can move "
    "them, and it keeps no averages for them. The gradient still flows through those weights to "
    "reach the adapters in earlier layers. `frozen` is an argument of the jitted step and not one "
    "of its results, so it is neither compiled in nor copied.",
    jit=False,
)


@exercise.starter
def tune_lora(model, loss, optimizer, steps):
    """(the model with its adapters trained, the loss before each step)."""
    raise NotImplementedError


@exercise.reference
def reference(model, loss, optimizer, steps):
    @jax.jit
    def step(adapters, frozen, state):
        value, grads = jax.value_and_grad(lambda adapters: loss(jt.combine(adapters, frozen)))(
            adapters
        )
        updates, state = optimizer.update(grads, state, adapters)
        return optax.apply_updates(adapters, updates), state, value

    adapters, frozen = jt.select(model, "**.lora_*").partition()
    state, losses = optimizer.init(adapters), []
    for _ in range(steps):
        adapters, state, value = step(adapters, frozen, state)
        losses.append(float(value))
    return jt.combine(adapters, frozen), losses


def zero_outside(tree, pattern):
    return jt.select(tree, pattern).invert().parameters().apply(jnp.zeros_like)


def variant(model, loss, optimizer, steps, pattern="**.lora_*", fault=None):
    state, losses, start = optimizer.init(model), [], model
    for _ in range(steps):
        value, grads = jax.value_and_grad(loss)(model)
        if fault != "nothing frozen":
            grads = zero_outside(grads, pattern)
        updates, new_state = optimizer.update(grads, state, model)
        if fault not in ("nothing frozen", "decay"):
            updates = zero_outside(updates, pattern)
        model = optax.apply_updates(model, updates)
        state = state if fault == "state" else new_state
        losses.append(loss(model) if fault == "late" else value)
    if fault == "part":
        model, _ = jt.select(model, pattern).partition()
    return start if fault == "old" else model, jnp.stack(losses)


exercise.alternative(variant)


def mistake(name, why, **options):
    exercise.mistake(name, why)(functools.partial(variant, **options))


mistake(
    "decay moves frozen weights",
    "The base weights get no gradient, but they still shrink, because the optimiser applies weight "
    "decay to all that it is given. Give it only the adapters.",
    fault="decay",
)
mistake(
    "nothing frozen",
    "You train the whole model. Differentiate with respect to the adapters alone.",
    fault="nothing frozen",
)
mistake(
    "one factor trained",
    "Only `lora_b` moves. Both factors are trained, and one pattern picks them both.",
    pattern="**.lora_b",
)
mistake(
    "optimiser state dropped",
    "Every step starts from the optimiser's first state, so Adam forgets its averages. Carry the "
    "new state to the next step.",
    fault="state",
)
mistake(
    "old model returned",
    "Your losses fall, but you return the model that you were given. Combine the trained adapters "
    "with the frozen part.",
    fault="old",
)
mistake(
    "only the adapters returned",
    "Your model has `None` where its frozen weights should be. Join the two parts again.",
    fault="part",
)
mistake(
    "loss after the step",
    "Your model is right, but you record each loss after its step. `jax.value_and_grad` gives you "
    "the one before, at no extra cost.",
    fault="late",
)
OPTIMIZER = optax.adamw(0.1, weight_decay=0.5)
X = np.linspace(-1, 1, 9, dtype=np.float32).reshape(3, 3)


def loss(model):
    """It reads the fields, so that a fault in `__call__` is not blamed on the loop."""
    layer = model[0]
    weight = layer.base.weight + layer.scale * layer.lora_b @ layer.lora_a
    return jnp.mean((model[1](X @ weight.T) - 1) ** 2)


@exercise.cases
def cases(rng):
    yield "3 steps of AdamW with weight decay", tuple(rng.normal(size=(4, 3, 3)))


@exercise.observe
def weights_and_losses(answer, inner, outer, a, b):
    # An answer may select by type, and then it means the notebook's class.
    kind = getattr(inspect.unwrap(answer), "__globals__", {}).get("LoRALinear", LoRALinear)
    model = nn.Sequential([kind(nn.Linear(inner), a, b, 0.5), nn.Linear(outer)])
    result = answer(model, loss, OPTIMIZER, 3)
    if not isinstance(result, tuple | list) or len(result) != 2 or not callable(result[0]):
        return result
    tuned, losses = result
    return {
        "base weight": tuned[0].base.weight,
        "weight with no adapter": tuned[1].weight,
        "lora_a": tuned[0].lora_a,
        "lora_b": tuned[0].lora_b,
        "losses": np.asarray(losses, np.float32),
    }
