"""Adam by hand.

Write one step of Adam for a single array, from the formulas above. `grad`, `m` and `v` have the
same shape. `t` is the number of this step, and is 1 at the first. `b1`, `b2` and `eps` are
$\\beta_1$, $\\beta_2$ and $\\epsilon$.

Return `(update, m, v)`: the array to *add* to the parameter, and the two new averages, without
their hats, to pass in at the next step.
"""

import functools

import jax.numpy as jnp
import numpy as np
import optax

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "There are five formulas, and each is one line. Update the two averages first.",
        "Give the corrected averages names of their own, since you return the uncorrected ones. "
        "In Python a power is `b1**t`.",
        "The update is `-rate * m_hat / (jnp.sqrt(v_hat) + eps)`, with `m_hat = m / (1 - b1**t)` "
        "and `v_hat` made likewise.",
    ],
    explanation="After `t` steps, the weights that an average has given to real gradients sum to "
    "`1 - b**t`, and the rest is on its starting 0. Dividing by that sum makes it a true average. "
    "The correction is made afresh at each step, so it is the uncorrected averages that are kept.",
    forbidden=[optax.adam, optax.scale_by_adam],
)


@exercise.starter
def adam_update(grad, m, v, t, rate, b1, b2, eps):
    """One step of Adam. Returns (update, m, v)."""
    raise NotImplementedError


@exercise.reference
def reference(grad, m, v, t, rate, b1, b2, eps):
    m = b1 * m + (1 - b1) * grad
    v = b2 * v + (1 - b2) * grad**2
    m_hat = m / (1 - b1**t)
    v_hat = v / (1 - b2**t)
    return -rate * m_hat / (jnp.sqrt(v_hat) + eps), m, v


@exercise.alternative
def rearranged(grad, m, v, t, rate, b1, b2, eps):
    m, v = m + (1 - b1) * (grad - m), v + (1 - b2) * (grad * grad - v)
    root = (1 - jnp.power(b2, t)) ** 0.5
    return [-rate * root / (1 - jnp.power(b1, t)) * m / (v**0.5 + eps * root), m, v]


def flawed(flaw, grad, m, v, t, rate, b1, b2, eps):
    """The reference, with one flaw."""
    _, new_m, new_v = reference(grad, m, v, t, rate, b1, b2, eps)
    t = t + (flaw == "late")
    m_hat = new_m if flaw in ("uncorrected", "m uncorrected") else new_m / (1 - b1**t)
    v_hat = new_v if flaw in ("uncorrected", "v uncorrected") else new_v / (1 - b2**t)
    if flaw == "no power":
        m_hat, v_hat = new_m / (1 - b1), new_v / (1 - b2)
    size = {"eps inside": jnp.sqrt(v_hat + eps), "no root": v_hat + eps, "no eps": jnp.sqrt(v_hat)}
    update = -rate * m_hat / size.get(flaw, jnp.sqrt(v_hat) + eps)
    kept = {"hats kept": (m_hat, v_hat), "old kept": (m, v)}.get(flaw, (new_m, new_v))
    return -update if flaw == "uphill" else update, *kept


for name, why, flaws in [
    (
        "no bias correction",
        "You use an average as it is. It began at 0, so in the first steps it is far too small, "
        "and `m` and `v` are too small by different factors.",
        ["uncorrected", "m uncorrected", "v uncorrected"],
    ),
    (
        "eps inside the root",
        "You add `eps` before the square root. There an `eps` of 1e-8 would act like 1e-4, and "
        "damp every gradient that is smaller than that.",
        ["eps inside"],
    ),
    ("no eps", "Where the gradient has always been 0, you divide 0 by 0.", ["no eps"]),
    (
        "no square root",
        "`v` averages squares, so it is its root that has the gradient's size.",
        ["no root"],
    ),
    (
        "sign",
        "Your update points uphill. It will be added to the parameter, so the minus belongs in it.",
        ["uphill"],
    ),
    (
        "corrected averages returned",
        "Your update is right, but you return the averages with their hats on, so the next step "
        "would correct them twice.",
        ["hats kept"],
    ),
    (
        "old averages returned",
        "Your update is right, but `m` and `v` come back as they went in, so Adam never remembers.",
        ["old kept"],
    ),
    (
        "wrong power",
        "The correction raises each beta to the power `t`, and `t` already counts from 1.",
        ["late", "no power"],
    ),
]:
    mistake = exercise.mistake(name, why)
    for flaw in flaws:
        mistake(functools.partial(flawed, flaw))


@exercise.cases
def cases(rng):
    grad, m, v = rng.normal(size=4), rng.normal(size=4), rng.uniform(size=4)
    yield "step 3, with a large eps", (grad, m, v, 3, 0.5, 0.8, 0.95, 0.1)
    first = np.array([2.0, -0.001, 0.0, 30.0]), np.zeros(4), np.zeros(4)
    yield "the first step, with the usual settings", (*first, 1, 0.1, 0.9, 0.999, 1e-8)


@exercise.observe
def named_parts(answer, grad, m, v, t, rate, b1, b2, eps):
    result = answer(grad, m, v, t, rate, b1, b2, eps)
    is_triple = isinstance(result, tuple | list) and len(result) == 3
    return dict(zip(["update", "m", "v"], result, strict=True)) if is_triple else result
