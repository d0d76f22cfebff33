"""One transition, on one shard.

Every shard runs this function, along the axis `"rows"`, with the **same** `key`. `position` and
`mass` are dicts of `"shared"` and `"local"` arrays.

1. Draw a momentum for each parameter, from a normal with **variance** `mass`.
2. `travel(position, momentum)` returns a proposed position and its momentum.
3. The helper `energy_terms` gives a dict of the terms of $H$. Subtract the old terms from the new,
   and only then call your `total_over_shards`, to get the `change` in energy.
4. Accept with probability `exp(-change)`, or 1 if that is larger. Reject if the change is NaN.

Return the next position, and a boolean that says whether the proposal was accepted.
"""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course import catalog
from jaxtutor.course.exercise import Exercise

total_over_shards = catalog.earlier("total_over_shards")

exercise = Exercise(
    hints=[
        "There are three random draws. Which must agree from shard to shard, and which must not?",
        'Split the key in three. Fold `jax.lax.axis_index("rows")` into the one for the local '
        "momenta, and leave the other two alone.",
        "With the `new` and `old` terms of the energy, `change = total_over_shards(jax.tree.map("
        "jnp.subtract, new, old))`. Accept where a uniform draw is below `jnp.exp(-change)`, and "
        "choose each leaf with `jnp.where`.",
    ],
    explanation="The shards hold pieces of one particle. Its shared momentum and its fate come "
    "from keys that all of them have, and each local momentum from a key of that shard's own. The "
    "change in energy is summed over shards, so all reach the same verdict with no further "
    "message. A comparison with NaN is false, so asking whether to *accept* rejects a path that "
    "has blown up.",
    jit=False,  # the check runs the answer under vmap, which traces it just the same
)
TRIALS, SHARDS, ROWS = 3000, 3, 4


@exercise.given
def energy_terms(position, momentum, mass, log_terms):
    """Each parameter's kinetic energy, less its term of the log density."""
    terms = log_terms(position)
    return jax.tree.map(lambda r, m, term: r**2 / (2 * m) - term, momentum, mass, terms)


@exercise.starter
def hmc_transition(key, position, mass, log_terms, travel):
    """The next position, and whether the proposal was accepted."""
    raise NotImplementedError


@exercise.reference
def reference(key, position, mass, log_terms, travel):
    shared_key, local_key, accept_key = jax.random.split(key, 3)
    local_key = jax.random.fold_in(local_key, jax.lax.axis_index("rows"))
    momentum = {
        name: jnp.sqrt(mass[name]) * jax.random.normal(own, position[name].shape)
        for name, own in [("shared", shared_key), ("local", local_key)]
    }
    proposal, final = travel(position, momentum)
    old = energy_terms(position, momentum, mass, log_terms)
    new = energy_terms(proposal, final, mass, log_terms)
    change = total_over_shards(jax.tree.map(jnp.subtract, new, old))
    accepted = jax.random.uniform(accept_key) < jnp.exp(-change)
    return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), proposal, position), accepted


def sampler(fault=None):
    """A transition with one fault, or with none."""

    def transition(key, q, mass, log_terms, travel):
        keys = dict(zip(["accept", "local", "shared"], jax.random.split(key, 3), strict=True))
        own = {"same": [], "differ": ["local", "shared"], "coins": ["local", "accept"]}
        for name in own.get(fault, ["local"]):
            keys[name] = jax.random.fold_in(keys[name], jax.lax.axis_index("rows"))
        if fault == "reused":
            keys["accept"] = keys["shared"]
        power = 1.0 if fault == "mass" else 0.5
        p = {name: mass[name] ** power * jax.random.normal(keys[name], q[name].shape) for name in q}
        q2, p2 = travel(q, p)

        def total(terms):
            if fault == "alone":
                return terms["shared"].sum() + terms["local"].sum()
            return total_over_shards(terms)

        old, new = log_terms(q), log_terms(q2)
        gain = total({name: new[name] - old[name] for name in q})
        if fault == "totals":
            gain = total(new) - total(old)
        if fault != "kinetic":
            gain += total({name: (p[name] ** 2 - p2[name] ** 2) / mass[name] / 2 for name in q})
        level = jnp.log(jax.random.uniform(keys["accept"]))
        gain = -gain if fault == "sign" else gain
        accepted = ~(level > gain) if fault == "nan" else level < gain
        return {
            name: jnp.where(accepted | (fault == "kept"), q2[name], q[name]) for name in q
        }, accepted

    return transition


exercise.alternative(sampler())

# Five made-up journeys. Each has a loss of log density, a gain in kinetic energy, and a constant.
JOURNEYS = FREE, UPHILL, HUGE, FASTER, BROKEN = range(5)
LOSS = np.float32([0, 1, 1, 0, np.nan])
SPEED = np.float32([1, 1, 1, 1.15, 1]) ** 0.5
CONSTANT = np.float32([0, 0, 1e9, 0, 0])


def experiment(answer, seed):
    """Runs each journey many times from 0. The proposal is the momentum, which reveals it."""
    masses = {"shared": np.float32([4, 9]), "local": np.arange(2, 14, dtype="f").reshape(3, 4)}
    # The terms lose 1.2 in all, unevenly, and one shard gains. The first row's never changes.
    losses = np.float32([[0, 0.5, 0.3, 0.2], [0, -0.4, -0.2, -0.2], [0, 0.1, 0.2, 0.2]])

    def on_shard(key, loss, speed, constant, local_mass, local_loss):
        def log_terms(position):
            shared, local = (loss * (position[name] != 0) for name in ("shared", "local"))
            return {
                "shared": -0.25 * shared,
                "local": constant * (local_loss == 0) - local_loss * local,
            }

        def travel(position, momentum):
            proposal = jax.tree.map(jnp.add, position, momentum)
            return proposal, jax.tree.map(lambda p: speed * p, momentum)

        start = {"shared": jnp.zeros(2), "local": jnp.zeros(ROWS)}
        mass = {"shared": jnp.asarray(masses["shared"]), "local": local_mass}
        return answer(key, start, mass, log_terms, travel)

    def trial(*journey):
        shards = jax.vmap(lambda *own: on_shard(*journey, *own), axis_name="rows")
        return shards(masses["local"], losses)

    keys = jax.random.split(jax.random.key(seed), len(JOURNEYS) * TRIALS)
    result = jax.vmap(trial)(
        keys, *(np.repeat(values, TRIALS) for values in (LOSS, SPEED, CONSTANT))
    )
    by_journey = jax.tree.map(
        lambda leaf: np.reshape(np.array(leaf), (-1, TRIALS, *leaf.shape[1:])), result
    )
    return by_journey, masses


def findings(answer, seed=0):
    """What the answer does, in words. Each threshold is over six standard errors from the truth."""
    result, masses = experiment(answer, seed)
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], dict)):
        return None if result is None else "something other than (position, accepted)"
    position, accepted = result
    accepted = accepted.astype(bool)
    shared, local = (position[name] / masses[name] ** 0.5 for name in ("shared", "local"))
    momenta = np.concatenate([shared[:, :, 0], local.reshape(-1, TRIALS, SHARDS * ROWS)], axis=-1)
    covariance = np.cov(momenta[FREE].T)
    spread = np.sqrt(np.diag(covariance))
    linked = (abs(np.triu(covariance, 1)) > 0.15 * np.outer(spread, spread)).any()
    # Among proposals that all cost the same, the accepted ones should be a fair sample.
    picked = abs(momenta[UPHILL].mean(axis=0)).max() > 0.1 * spread.max()

    def either(holds, yes, no):
        return yes if holds else no

    def alike(values):
        return either((values == values[:, :, :1]).all(), "alike on all shards", "differ by shard")

    def rate(journey, expected):
        miss = accepted[journey].mean() - expected
        return either(abs(miss) < 0.06, "as it should be", either(miss > 0, "too high", "too low"))

    has_moved = [(part != 0).any(axis=-1) for part in (shared, local)]
    copies = (np.sign(local[FREE, :, 0]) == np.sign(local[FREE, :, 1])).all()
    found = {
        "local momenta": either(copies, "alike on all shards", "differ by shard"),
        "shared momenta": alike(shared[:1]),
        "variance of the momenta": either(abs(spread - 1).max() < 0.1, "the mass", "not the mass"),
        "random draws": either(linked or picked, "correlated", "independent"),
        "verdicts": alike(accepted),
        "acceptance when the density falls": rate(UPHILL, np.exp(-1.2)),
        "acceptance when one term is huge": rate(HUGE, np.exp(-1.2)),
        # The kinetic energy of 14 parameters has a gamma distribution of shape 7.
        "acceptance when the speed rises": rate(FASTER, 1.15**-7),
        "a change of NaN": either(accepted[BROKEN].any(), "accepted", "rejected"),
        "position": either(
            all((part_moved == accepted).all() for part_moved in has_moved),
            "follows the verdict",
            "ignores it",
        ),
    }
    # JAX sorts a plain dict's keys. In this order, a cause is reported before its effects.
    return collections.OrderedDict(found)


@exercise.observe
def behaviour(answer, seed):
    """Our examples are run once each. A learner's answer may call a cell that has changed."""
    is_ours = getattr(answer, "__module__", None) == __name__
    return (findings_of_example if is_ours else findings)(answer, seed)


findings_of_example = functools.cache(findings)


def mistake(name, why, faults, symptom=None):
    sign = symptom and (lambda answer: symptom in findings(answer).items())
    exercise.mistake(name, why, sign).examples.extend(map(sampler, faults))


mistake(
    "same local momenta on each shard",
    "Every shard has the same key, so the first visitor of each gets the same push. Those are "
    "different parameters, and need independent momenta.",
    ["same"],
    ("local momenta", "alike on all shards"),
)
mistake(
    "global momenta differ",
    "Each shard pushes its copy of the shared parameters its own way, so the copies part. Only "
    "the local momenta may depend on the shard.",
    ["differ"],
    ("shared momenta", "differ by shard"),
)
mistake(
    "acceptance decided per shard",
    "Some shards move while others stay. There is one proposal, so they all need the same change "
    "in energy, and the same random number to compare it with.",
    ["alone", "coins"],
    ("verdicts", "differ by shard"),
)
mistake(
    "momenta of the wrong size",
    "The mass is a momentum's variance. What do you multiply a standard normal by to get that?",
    ["mass"],
    ("variance of the momenta", "not the mass"),
)
mistake(
    "key reused",
    "Two of your draws move together, so they come from one key. Split off a key for each of the "
    "three, and fold the shard's index into one of those, not into `key` itself.",
    ["reused"],
    ("random draws", "correlated"),
)
mistake(
    "totals subtracted",
    "You sum each energy and then subtract. In float32, one large total rounds the change away.",
    ["totals"],
)
mistake(
    "kinetic energy left out",
    "You judge by the density alone. The momentum changes too, so the new energy needs the one "
    "that `travel` returns.",
    ["kinetic"],
)
mistake("sign reversed", "You favour proposals whose energy has risen.", ["sign"])
mistake(
    "NaN accepted",
    "Every comparison with NaN is false, so a test for *rejecting* lets a broken path through.",
    ["nan"],
    ("a change of NaN", "accepted"),
)
mistake(
    "rejected proposal kept",
    "After a rejection, both the shared and the local parameters must be where they started.",
    ["kept"],
    ("position", "ignores it"),
)


@exercise.cases
def cases(rng):
    yield "3,000 transitions of each of five kinds, on three shards", (int(rng.integers(2**31)),)
