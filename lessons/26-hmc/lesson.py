# %% [markdown]
"""
# 26 · Sharded HMC

**My model has a parameter for every row of a large file. How do I sample its posterior across
several devices, and how would I know that the answer is right?**

You will write a distribution of your own and a Hamiltonian Monte Carlo (HMC) sampler, and run them
on 200,000 rows that no device holds in full. Then you will test the result three ways: against an
exact formula, against one device, and against BlackJAX.

You need lessons 01 to 07, above all [02 · Random keys](02-random-keys.ipynb) and
[07 · Control flow](07-control-flow.ipynb); `jax.shard_map` and `psum` from
[25 · Sharding](25-sharding.ipynb); and Bayes' rule. Allow 60 minutes, and 10 more for the optional
section 7.
"""

# %%
import contextlib
import functools
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxtutor as jt

jt.explain_errors()

# With no accelerator, the CPU plays four devices. Once JAX has started, it is too late to ask.
with contextlib.suppress(RuntimeError):
    jax.config.update("jax_num_cpu_devices", 4)

mesh = Mesh(np.array(jax.devices()), ("rows",))
print("devices:", mesh.size, jax.default_backend())
if mesh.size == 1 and jax.default_backend() == "cpu":
    print("Everything runs on one, but to see shards, restart the kernel and run this cell first.")

# %% [markdown]
r"""
## 1. A parameter for every visitor

A website shows each of 200,000 visitors one of two designs, and counts the pages that they view in
a month. Is the new design better, and by how much? People differ, so each visitor $i$ gets a rate
$\lambda_i$ of their own, which we never see. Their design sets the scale of those rates:

$$\theta_0, \theta_1 \sim \text{Logistic}(0, 1), \qquad
\lambda_i \sim \text{Gamma}(\text{shape } 4,\ \text{scale } e^{\theta_{\text{design}(i)}}), \qquad
y_i \sim \text{Poisson}(\lambda_i)$$

This is a **hierarchical** model, with two *global* parameters that all rows share, and 200,000
*local* ones. We make up the data, so we know the truth: the new design is 2% better.
"""

# %%
N = 200_000
rng = np.random.default_rng(0)
design = rng.integers(2, size=N)
count = rng.poisson(rng.gamma(4, np.array([5.0, 5.1])[design]))

folder = tempfile.TemporaryDirectory()
path = Path(folder.name) / "visitors.csv"
np.savetxt(path, np.c_[design, count], "%d", ",", header="design,count", comments="")
print(*path.read_text().splitlines()[:4], "...", sep="\n")

# %% [markdown]
r"""
With shape $a$ and scale $s$, the two distributions are

$$p(\lambda \mid s) = \frac{\lambda^{a-1} e^{-\lambda/s}}{\Gamma(a)\, s^a}, \qquad
p(y \mid \lambda) = \frac{\lambda^y e^{-\lambda}}{y!}$$

A rate must be positive, but HMC roams the whole real line. So we sample $u = \log \lambda$, and
need a density for that. **Predict:** if we just put $\lambda = e^u$ in the gamma's formula, will
the curve match a histogram of log rates?
"""

# %%
u = np.linspace(0.5, 4.5, 200)
substituted = np.exp(u) ** 3 * np.exp(-np.exp(u) / 5) / (6 * 5**4)  # shape 4 and scale 5

plt.figure(figsize=(6.5, 2.6))
plt.hist(np.log(rng.gamma(4, 5.0, 50_000)), u[::3], density=True, color="lightgrey")
plt.plot(u, substituted, label="gamma density at exp(u)")
plt.plot(u, substituted * np.exp(u), "--", label="the same, times exp(u)")
plt.xlabel("u, the log of a rate")
plt.legend()
plt.show()

# %% [markdown]
r"""
No: it is too low, and peaks in the wrong place. A density is probability *per unit length*, and a
step $du$ covers $e^u\,du$ of rates. That factor, $|d\lambda/du|$, is the **Jacobian**. To a
sampler, a custom distribution is nothing more than a function that returns a log density, so
nothing will warn you if you leave it out.
"""

# %% exercise="visitor_log_density"

# %% [markdown]
"""
## 2. Each device reads its own rows

Suppose that the file grows a little every day. **Predict:** over these four days, how many times
does JAX trace the function, without padding and with it?
"""

# %%
BLOCK = 1024 * mesh.size
traces = []


def padded_length(length):
    return -(-length // BLOCK) * BLOCK  # rounded up to a whole block


def total_views(counts):
    traces.append(len(counts))
    return counts.sum()


for name, room in [("as they come", lambda length: length), ("padded", padded_length)]:
    traces.clear()
    for length in [199_700, 199_800, 199_900, 200_000]:
        jax.jit(total_views)(np.pad(count[:length], (0, room(length) - length)))
    print(f"{name:13} traced for the lengths {traces}")

# %% [markdown]
"""
Four times, and once. A compiled program is for one shape, and each new shape would compile the
whole sampler again. Shards must also be of equal length. So we pad to a round size, and keep a
column, `real`, that says which rows are data. We can't drop the others later by writing
`count[real]`, since that shape would depend on the values.

`jax.make_array_from_callback` asks our function for each device's slice, so the table is never
assembled in one place. A CSV has no index, and the reader must still skip over the earlier lines.
"""


# %%
def load(path, mesh):
    """The file's columns, padded, and cut along the rows of the mesh."""
    with path.open() as lines:
        length = sum(1 for _ in lines) - 1
    room = padded_length(length)

    @functools.cache  # the three columns share one reading of each shard
    def read(start, stop):
        real = np.arange(start, stop) < length
        table = np.zeros((stop - start, 2), np.int32)
        if real.any():
            table[real] = np.loadtxt(path, delimiter=",", skiprows=1 + start, max_rows=real.sum())
        print(f"rows {start:7,} to {stop:7,}: {real.sum():,} real")
        return {"design": table[:, 0], "count": np.float32(table[:, 1]), "real": real}

    def column(name):
        sharding = NamedSharding(mesh, P("rows"))
        return jax.make_array_from_callback(
            (room,), sharding, lambda index: read(*index[0].indices(room)[:2])[name]
        )

    return {name: column(name) for name in ["design", "count", "real"]}


data = load(path, mesh)

# %% [markdown]
"""
### Why the data must be an argument

It is tempting to let a log density read `data` from the surrounding code. Below, each shard counts
the visitors that it sees, and `psum` adds up the counts.

**Predict:** do both functions find 200,000? And once we have thrown out one design's rows?
"""

# %%
real = data["real"]


@jax.jit
@jax.shard_map(mesh=mesh, in_specs=P("rows"), out_specs=P())
def as_argument(real):
    return jax.lax.psum(real.sum(), "rows")


@jax.jit
@jax.shard_map(mesh=mesh, in_specs=(), out_specs=P())
def closed_over():
    return jax.lax.psum(real.sum(), "rows")


print(f"all visitors:  argument {as_argument(real):,}, closed over {closed_over():,}")
real = real & (data["design"] == 1)
print(f"design 1 only: argument {as_argument(real):,}, closed over {closed_over():,}")

# %% [markdown]
r"""
The closure fails twice, in silence. `in_specs` cuts up only *arguments*, so every shard sees the
whole array, and each visitor counts once for each device. And `jax.jit` keeps the array that it saw
while tracing, so new data change nothing. Once the data have come in as an argument of the mapped
function, a function defined inside it may close over them, as ours will.

## 3. The joint density, in shards

Each local parameter lives on the device that holds its row, and every device has a copy of the
global ones. So a position is a dict, `{"shared": θ, "local": u}`.

Rows of padding get a $u$ too. It must not touch $\theta$, and it must not wander off until `exp`
overflows, so we give it a standard normal density that is unrelated to the rest.
"""

# %% exercise="joint_terms"

# %% [markdown]
"""
The log posterior is the sum of all those terms, up to a constant. This sum is the only place where
the devices have to talk.
"""

# %% exercise="total_over_shards"

# %% [markdown]
r"""
## 4. Follow the gradient

A random step in 200,000 dimensions must be tiny to have any hope. HMC instead treats the position
$q$ as a puck on a landscape of height $-\log p(q)$. It gives the puck a random momentum $r$, and
lets it slide. With a mass $m$ for each parameter, the energy

$$H = \sum_j \frac{r_j^2}{2 m_j} - \log p(q)$$

stays constant, so the puck can go far and end somewhere just as plausible. We simulate that in
steps of size $\epsilon$, each made of half a *kick*, a *drift* and half a kick. This is
**leapfrog**:

$$r \mathrel{+}= \tfrac{\epsilon}{2} \nabla \log p(q), \qquad
q \mathrel{+}= \epsilon\, r / m, \qquad
r \mathrel{+}= \tfrac{\epsilon}{2} \nabla \log p(q)$$
"""

# %% exercise="leapfrog"

# %% [markdown]
"""
On a standard normal, the true path is a circle. **Predict:** what does the obvious method do, which
updates both from their old values? And where does leapfrog end, if we flip its momentum and run it
again?
"""

# %%
if jt.passed("leapfrog"):
    one_step = jax.jit(lambda q, r: leapfrog(q, r, jnp.negative, 1.0, 0.3, 1))
    obvious, leaps = [(1.0, 0.0)], [(1.0, 0.0)]
    for _ in range(20):
        q, r = obvious[-1]
        obvious.append((q + 0.3 * r, r - 0.3 * q))
        leaps.append(one_step(*leaps[-1]))

    q, r = leaps[-1]
    back, _ = leapfrog(q, -r, jnp.negative, 1.0, 0.3, 20)
    print(f"from 1 to {q:.4f}, and back to {back:.4f}")
    plt.figure(figsize=(3.6, 3.6))
    plt.plot(*np.transpose(obvious), ".-", label="both at once")
    plt.plot(*np.transpose(leaps), ".-", label="leapfrog")
    plt.gca().set(xlabel="position", ylabel="momentum", aspect="equal")
    plt.legend(loc="upper left", bbox_to_anchor=(1, 1))
    plt.show()

# %% [markdown]
r"""
The obvious method gains energy at every step. Leapfrog stays close to the circle, and retraces its
path. Because it is reversible, and preserves volume, one test removes the bias of its small error:
accept the end of the path with probability $\min(1, e^{-\Delta H})$, and otherwise stay put.

So we need $\Delta H$ to well within 1. Here are 200,000 energy terms of about the size of ours,
before and after a move. **Predict:** in float32, does it matter whether we subtract or sum first?
"""

# %%
print("    true   sum, then subtract   subtract, then sum")
for _ in range(4):
    before = rng.normal(-45, 1, N).astype(np.float32)
    after = before + rng.normal(0, 0.002, N).astype(np.float32)
    true = after.sum(dtype=float) - before.sum(dtype=float)
    print(f"{true:8.3f} {jnp.sum(after) - jnp.sum(before):20.3f} {jnp.sum(after - before):20.3f}")
print(f"near {before.sum():,.0f}, float32 numbers are {np.spacing(abs(before.sum()))} apart")

# %% [markdown]
"""
It does. The totals are in the millions, where float32 has no fractions, so their difference is as
much rounding as signal. **Sum differences, not totals.** That is why our functions keep the terms
apart for so long.

Randomness needs care too. Every shard is handed the same key, which is right for whatever they must
agree on. For the rest, `jax.random.fold_in(key, jax.lax.axis_index("rows"))` gives a shard a key of
its own.
"""

# %% exercise="hmc_transition"

# %% [markdown]
r"""
## 5. Run it

Two choices remain, and each can stop a chain from moving.

- **Masses.** $\theta$ is pinned down far more tightly than any $u$. A mass equal to the typical
  curvature of $-\log p$ makes each parameter swing at about the same pace. Here that is $4 + y_i$
  for a visitor, and 4 for each visitor of a design for its $\theta$.
- **The start.** It should be scattered more widely than the posterior. We will see why.
"""


# %%
@jax.jit
def masses(rows):
    visitors = jnp.stack([jnp.sum(rows["real"] & (rows["design"] == d)) for d in (0, 1)])
    return {"shared": 4.0 * visitors, "local": 4 + rows["count"]}


@jax.jit
def guess(rows):
    """A rough value for each parameter, close to the peak of the density."""
    local = jnp.where(rows["real"], jnp.log((4 + rows["count"]) / 1.2), 0)
    return {"shared": jnp.full(2, 1.6, jnp.float32), "local": local}


@jax.jit
def scattered(key, rows, spread):
    shared_key, local_key = jax.random.split(key)
    noise = {
        "shared": 0.02 * jax.random.normal(shared_key, (2,)),
        "local": jax.random.normal(local_key, rows["count"].shape) / jnp.sqrt(4 + rows["count"]),
    }
    return jax.tree.map(lambda value, noise: value + spread * noise, guess(rows), noise)


# %% [markdown]
"""
First, a puzzle. A colleague prepared the inputs below. Their sampler raises no error, yet rejects
every proposal, however small the step, because the energy is NaN. No array holds a NaN.

Open each dict in the explorer, and click its arrays to see their range and histogram. With several
devices, a picture also shows which of them holds each block.
"""

# %%
hasty = {"rows": data, "position": guess(data), "mass": masses(data)}
hasty = jax.tree.map(  # "padding should not count, so I have masked everything"
    lambda leaf: leaf * data["real"] if leaf.shape == data["real"].shape else leaf, hasty
)
jt.show(hasty)

# %% exercise="frozen_chain_culprit"

# %%
peek = False  # set it to True to do without the explorer
if peek:
    for place, leaf in jax.tree.leaves_with_path(hasty):
        name = jax.tree_util.keystr(place, simple=True, separator=".")
        print(f"{name:16} from {float(leaf.min()):10.2f} to {float(leaf.max()):10.2f}")

# %% [markdown]
r"""
Now we put your five functions together. A whole chain is one `scan` inside one `shard_map`. It
records only $\theta$, since 200,000 local values for every draw would soon fill the memory.

`jax.grad` knows that $\theta$ is a copy on each shard, and adds up the shards' parts of its
gradient. So a leapfrog step shares just two numbers, however many rows there are.
"""

# %%
LARGE = jax.default_backend() != "cpu"
CHAINS, WARMUP, DRAWS = 4, 20, 1000 if LARGE else 150
STEP_SIZE, STEPS = 0.08, 22
SPLIT = {"shared": P(), "local": P("rows")}


def chain(key, position, mass, rows):
    def log_terms(position):
        return joint_terms(position, rows)

    def travel(position, momentum):
        gradient = jax.grad(lambda position: total_over_shards(log_terms(position)))
        return leapfrog(position, momentum, gradient, mass, STEP_SIZE, STEPS)

    def step(position, key):
        position, accepted = hmc_transition(key, position, mass, log_terms, travel)
        return position, (position["shared"], accepted)

    return jax.lax.scan(step, position, jax.random.split(key, WARMUP + DRAWS))[1]


def on_mesh(mesh):
    specs = (P(), SPLIT, SPLIT, P("rows"))
    return jax.jit(jax.shard_map(chain, mesh=mesh, in_specs=specs, out_specs=P()))


def sample(run, rows, seed, chains=CHAINS, spread=2.0):
    """theta[chain, draw, design], with the warm-up still in it."""
    results = []
    for start_key, key in jax.random.split(jax.random.key(seed), (chains, 2)):
        position = scattered(start_key, rows, spread)
        results.append(jax.device_get(run(key, position, masses(rows), rows)))
    theta, accepted = map(np.stack, zip(*results, strict=True))
    print(f"accepted {accepted[:, WARMUP:].mean():.0%} of the proposals after warm-up")
    return theta.astype(float)


answers = ["visitor_log_density", "joint_terms", "total_over_shards", "leapfrog", "hmc_transition"]

# %% [markdown]
"""
We run four chains from scattered starts, and one more with no noise, so that it starts close to the
peak of the density. That takes thousands of gradients of 200,000 terms, so give it a moment.

**Predict:** which settles first?
"""

# %%
if jt.passed(*answers):
    run = on_mesh(mesh)
    traced = sample(run, data, seed=0)
    from_peak = sample(run, data, seed=0, chains=1, spread=0.0)
    runs = {"sharded": traced[:, WARMUP:]}

    plt.figure(figsize=(7, 2.8))
    plt.plot(traced[:, :, 0].T, linewidth=0.8)
    plt.plot(from_peak[0, :, 0], "k--", label="started near the peak")
    plt.axvspan(0, WARMUP, color="lightgrey", label="warm-up, thrown away")
    plt.gca().set(xlabel="transition", ylabel="θ of design 0", ylim=(1.59, 1.63))
    plt.legend(loc="upper right", ncols=2)
    plt.show()

# %% [markdown]
r"""
The chain near the peak never moves. In many dimensions the peak is nothing like a typical draw, and
from there all 200,000 parameters slide uphill together. Their small errors in energy have one sign,
and add up. From far out the errors have the other sign, so the first proposals are accepted.

## 6. Is it right?

Two numbers say whether chains can be trusted:

- $\hat R$ compares the spread of all the draws with the spread within each half of a chain. It is
  near 1 if they all explore the same place.
- The **effective sample size**, ESS, is how many independent draws would be worth as much as our
  correlated ones. The **Monte Carlo error** of a mean is the standard deviation over
  $\sqrt{\text{ESS}}$.

You can take the code on trust, and read what it says of three made-up sets of chains.
"""


# %%
def halves(draws):
    return draws.reshape(2 * len(draws), -1)


def variances(draws):
    """Within a chain, and overall, for draws[chain, draw]."""
    within = draws.var(axis=1, ddof=1).mean()
    return within, draws.var(axis=1).mean() + draws.mean(axis=1).var(ddof=1)


def r_hat(draws):
    within, overall = variances(halves(draws))
    return np.sqrt(overall / within)


def ess(draws):
    draws = halves(draws)
    within, overall = variances(draws)
    length, centred = draws.shape[1], draws - draws.mean(axis=1, keepdims=True)
    lagged = np.mean([np.correlate(c, c, "full")[length - 1 :] for c in centred], axis=0) / length
    correlation = np.r_[1, 1 - (within - lagged[1:]) / overall]
    # At long lags there is only noise. Geyer's rule: sums of pairs are positive, and never rise.
    pairs = correlation[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    return draws.size / (2 * np.minimum.accumulate(pairs.clip(0)).sum() - 1)


independent = rng.normal(size=(4, 200))
for name, draws in {
    "independent": independent,
    "each draw held for 5 turns": independent[:, :40].repeat(5, axis=1),
    "one chain elsewhere": independent + np.array([[0], [0], [0], [2]]),
}.items():
    print(f"{name:27} R-hat {r_hat(draws):.2f}   ESS {ess(draws):4.0f} of {draws.size}")

# %% [markdown]
r"""
Neither can tell whether the chains agree on the *wrong* posterior. For that we chose a model with
an exact answer. Integrate out a rate, and its count is negative binomial: with
$w = \operatorname{sigmoid}(\theta)$, it has a probability proportional to $w^y (1 - w)^4$. The
logistic prior makes $w$ uniform, so for a design with $n$ visitors,

$$w \mid y \sim \operatorname{Beta}\bigl(1 + \textstyle\sum_i y_i,\ 1 + 4n\bigr)$$

and the mean and variance of $\theta$ follow from the digamma function and its derivative. Change
the gamma to almost anything else and the formula is lost, while the sampler carries on.

We test each $\theta$'s mean, and its mean squared distance from the exact mean, in units of Monte
Carlo error. A right sampler is nearly always within 3, and we allow 5.
"""


# %%
def exact_posterior(design, count):
    """The mean and the variance of each theta."""
    a, b = 1 + np.bincount(design, count), 1 + 4.0 * np.bincount(design)
    digamma, trigamma = (functools.partial(jax.scipy.special.polygamma, n) for n in (0, 1))
    return np.array([digamma(a) - digamma(b), trigamma(a) + trigamma(b)], float)


exact = exact_posterior(design, count)


def estimate(theta):
    """[mean or variance, design], and the Monte Carlo error of each."""
    values = np.moveaxis([theta, (theta - exact[0]) ** 2], -1, 1)
    errors = [[draws.std() / np.sqrt(ess(draws)) for draws in pair] for pair in values]
    return values.mean(axis=(2, 3)), np.array(errors)


def gap(theta, other, other_error=0.0):
    """The largest disagreement, in Monte Carlo errors."""
    value, error = estimate(theta)
    return np.max(abs(value - other) / np.hypot(error, other_error))


def report(name):
    theta = runs[name]
    for d, draws in enumerate(np.moveaxis(theta, -1, 0)):
        print(
            f"{name:10} θ{d} {draws.mean():.5f} ± {draws.std():.5f}"
            f"   R-hat {r_hat(draws):.3f}   ESS {ess(draws):.0f} of {draws.size}"
        )
        assert r_hat(draws) < 1.1 and ess(draws) > 50, "the chains have not mixed"
    gaps = {"the exact posterior": gap(theta, exact)}
    if name != "sharded":
        gaps["the sharded run"] = gap(theta, *estimate(runs["sharded"]))
    for other, size in gaps.items():
        print(f"{'':10} within {size:.1f} Monte Carlo errors of {other}")
        assert size < 5, f"the {name} run disagrees with {other}"


for d in (0, 1):
    print(f"{'exact':10} θ{d} {exact[0, d]:.5f} ± {np.sqrt(exact[1, d]):.5f}")

if jt.passed(*answers):
    report("sharded")

# %% [markdown]
"""
## 7. Optional: tests for when there is no formula

Most models have no exact answer. But the number of devices must not change a posterior, so we can
run your code again on one device, with other keys.
"""

# %%
if jt.passed(*answers):
    single = Mesh(np.array(jax.devices()[:1]), ("rows",))
    whole = load(path, single)
    runs["unsharded"] = sample(on_mesh(single), whole, seed=1)[:, WARMUP:]
    report("unsharded")

# %% [markdown]
"""
A test is worth something only if it can fail. The padding is a sliver of the table. **Predict:**
would this test notice a model that took it for visitors? We can tell without sampling, from the
exact posterior of the padded table.
"""

# %%
if jt.passed(*answers):
    mistaken = exact_posterior(np.asarray(data["design"]), np.asarray(data["count"]))
    size = gap(runs["sharded"], mistaken)
    print(f"{len(data['real']) - N} rows of padding move the answer by {size:.0f} errors")
    assert size > 5

# %% [markdown]
"""
Easily. But it would miss a prior that was counted four times, which 200,000 rows drown out. That
takes a test on a few rows, like the checks of your exercises.

Last comes [BlackJAX](https://blackjax-devs.github.io/blackjax/), with your density and its own
sampler, on one device. It takes the log density as a single number, and so subtracts totals. To
keep that number small, we measure each term from its value at a fixed position.
"""

# %%
if jt.passed(*answers) and jt.installed("blackjax"):
    import blackjax
    from jax.flatten_util import ravel_pytree

    @jax.jit
    def blackjax_chain(key, position, mass, rows):
        baseline = joint_terms(guess(rows), rows)

        def log_density(position):
            terms = joint_terms(position, rows)
            return sum(jnp.sum(terms[name] - baseline[name]) for name in terms)

        hmc = blackjax.hmc(log_density, STEP_SIZE, 1 / ravel_pytree(mass)[0], STEPS)

        def step(state, key):
            state, info = hmc.step(key, state)
            return state, (state.position["shared"], info.is_accepted)

        return jax.lax.scan(step, hmc.init(position), jax.random.split(key, WARMUP + DRAWS))[1]

    runs["BlackJAX"] = sample(blackjax_chain, whole, seed=2)[:, WARMUP:]
    report("BlackJAX")

    print("\nThe sharded run, by our diagnostics and by BlackJAX's:")
    for d, draws in enumerate(np.moveaxis(runs["sharded"] - exact[0], -1, 0)):
        its_r_hat = jax.jit(blackjax.diagnostics.potential_scale_reduction)(halves(draws))
        its_ess = jax.jit(blackjax.diagnostics.effective_sample_size)(halves(draws))
        print(
            f"θ{d} R-hat {r_hat(draws):.4f}, {its_r_hat:.4f}   ESS {ess(draws):.0f}, {its_ess:.0f}"
        )
        # BlackJAX may keep one more lag at the end of the sum.
        assert abs(r_hat(draws) - its_r_hat) < 1e-3 and abs(ess(draws) / its_ess - 1) < 0.2

# %% [markdown]
r"""
## 8. So is the new design better?

It multiplies the mean rate by $e^{\theta_1 - \theta_0}$, and each draw gives one plausible value of
that.
"""

# %%
if jt.passed(*answers):
    plt.figure(figsize=(6.5, 2.8))
    for name, theta in runs.items():
        lift = 100 * np.expm1(theta[..., 1] - theta[..., 0]).ravel()
        low, middle, high = np.percentile(lift, [2.5, 50, 97.5])
        print(f"{name:10} {middle:.2f}% more views, 95% interval {low:.2f}% to {high:.2f}%")
        plt.hist(lift, np.linspace(1, 3.2, 23), density=True, histtype="step", label=name)

    grid = np.linspace(1, 3.2, 200)  # with so many rows, the exact posterior is all but normal
    centre, width = exact[0, 1] - exact[0, 0], np.sqrt(exact[1].sum())
    curve = jax.scipy.stats.norm.pdf(np.log1p(grid / 100), centre, width) / (100 + grid)
    plt.plot(grid, curve, "k", label="from the formula")
    plt.axvline(2, color="grey", linestyle=":", label="the truth")
    plt.xlabel("extra views with the new design, %")
    plt.legend()
    plt.show()

# %% [markdown]
r"""
## What you can do now

- Write a distribution as a log density, with the Jacobian of any change of variable.
- Read a file shard by shard, pad it to a static shape, and pass it in as an argument.
- Keep local parameters with their rows, and count the global ones once.
- Write leapfrog and an HMC transition, and say which random draws the shards must share.
- Sum differences, not totals, when float32 must resolve a small change in a large sum.
- Report $\hat R$ and ESS, and test a sampler on a model whose answer you know.

Our chains are short, and we set the step size and the masses ourselves. For real work, run until
$\hat R$ is below 1.01, and let BlackJAX's `window_adaptation` tune them. If each row says little,
as with very few views, $u$ is tied closely to $\theta$, and it is better to sample $u - \theta$.
Simulated devices share one CPU, so they show that the program is right, and nothing about its
speed.

To read next: [MCMC using Hamiltonian dynamics](https://arxiv.org/abs/1206.1901) (Neal, 2011), and
[Rank-normalization, folding, and localization](https://arxiv.org/abs/1903.08008) (Vehtari and
others, 2021), which improves on the $\hat R$ used here.

Next is [27 · Neural ODE](27-neural-ode.ipynb), where the integrator itself is differentiated.
"""

# %%
jt.progress()
