# %% [markdown]
"""
# 25 · Sharding

**My model is too slow or too large for one device. What should I split, what must the devices then
send each other, and how do I know that it still trains the same?**

You will train one transformer in three ways: with the batch split, with the weights split too, and
with each layer's arithmetic split. You will count what each way holds and what it sends, and check
that all of them follow the same loss curve as one device.

You need lessons 01 to 07, above all [03 · Pytrees](03-pytrees.ipynb),
[04 · Gradients](04-gradients.ipynb) and [05 · jit](05-jit.ipynb). You need no accelerator, and no
knowledge of transformers. Allow 60 minutes, and 5 more for the optional section 7.
"""

# %%
import collections
import contextlib
import functools
import math
import re

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxtutor as jt

jt.explain_errors()

# With no accelerator, the CPU plays four devices. Once JAX has started, it is too late to ask.
with contextlib.suppress(RuntimeError):
    jax.config.update("jax_num_cpu_devices", 4)

DEVICES = math.gcd(jax.device_count(), 8)  # the sizes in this lesson divide by 8
mesh = Mesh(np.array(jax.devices()[:DEVICES]), ("chips",))
print("devices:", DEVICES, jax.default_backend())
if DEVICES != 4:
    print("Everything runs, but the text describes four devices. To get them, restart the kernel,")
    print('and begin this cell with: import os; os.environ["JAX_PLATFORMS"] = "cpu"')

# %% [markdown]
"""
## 1. One array, many devices

A **mesh** is a grid of devices whose axes have names. Ours has one axis, `"chips"`. A **spec**,
written `P(...)`, has an entry for each axis of an *array*: the name of the mesh axis that cuts it,
or `None` to leave it whole. Trailing `None`s may be left out. Each device's block is a **shard**.

**Predict:** for each spec, what is the shape of a shard, and how many numbers are stored in all?
"""


# %%
def place(tree, specs, mesh=mesh):
    """Puts arrays on the mesh. One spec may stand for a whole part of the tree."""
    return jax.device_put(tree, jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs))


table = np.arange(128, dtype=np.float32).reshape(8, 16)
placed = {}
for name, spec in {"rows": P("chips"), "columns": P(None, "chips"), "copies": P()}.items():
    placed[name] = array = place(table, spec)
    shards = [shard.data for shard in array.addressable_shards]
    stored = sum(shard.size for shard in shards)
    print(f"{name:8} shape {array.shape}, shards of {shards[0].shape}, {stored} numbers stored")

# %% [markdown]
"""
The array's shape is always that of the whole. `P()` cuts nothing, so every device holds a copy, and
we say that the array is **replicated**. Click each array below to see which device holds what.
"""

# %%
jt.show(placed)

# %% exercise="activation_spec"

# %% [markdown]
"""
## 2. What the devices say to each other

`jax.jit` takes sharded arrays as it takes any others. It compiles one program that every device
runs on its own shards, and wherever a device needs numbers that it lacks, the compiler adds a
**collective**:

| collective | each device starts with | and ends with |
|---|---|---|
| all-reduce | its part of a sum | the whole sum |
| all-gather | a shard | the whole array |
| reduce-scatter | its part of a sum | a shard of the sum |
| all-to-all | a shard along one axis | a shard along another |

Collectives are the price of sharding, and we can read them off the compiled program.
**Predict:** which of these four products `x @ w` need one?
"""

# %%
COLLECTIVE = r"= (.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)"


def collectives(compiled):
    """How many there are of each kind, and how many numbers they leave on a device."""
    counts, numbers = collections.Counter(), collections.Counter()
    for results, kind in re.findall(COLLECTIVE + r"(?:-done)?\(", compiled.as_text()):
        counts[kind] += 1
        for shape in re.findall(r"\[([\d,]*)\]", results):
            numbers[kind] += math.prod(map(int, re.findall(r"\d+", shape)))
    found = [f"{counts[kind]} {kind} ({numbers[kind]:,} numbers)" for kind in sorted(counts)]
    return ", ".join(found) or "none"


for name, specs in {
    "x by rows, w whole": (P("chips"), P()),
    "x whole, w by columns": (P(), P(None, "chips")),
    "x by columns, w by rows": (P(None, "chips"), P("chips")),
    "x by rows, w by rows": (P("chips"), P("chips")),
}.items():
    x, w = place((np.ones((64, 16), np.float32), np.ones((16, 8), np.float32)), specs)
    print(f"{name:25}", collectives(jax.jit(jnp.matmul).lower(x, w).compile()))

# %% [markdown]
"""
The first two need none: each device computes its own rows, or its own columns, of the result. The
third cuts the axis that the product sums over, so each device gets a part of the sum. In the
fourth, a device's rows need all of `w`, which has to be gathered.

All four give the same numbers. **A spec changes the cost, and not the result.** The rest of this
lesson is these four cases, at the size of a model.

## 3. Data parallelism: split the batch

Every device holds all the weights, and takes some rows of the batch. That is the first case. Only
the gradient, a sum over all the rows, needs a collective.

To see it, we will write it ourselves. `jax.shard_map` runs a function once on each device, with
that device's shards as its arguments. `in_specs` says how to cut them, and `out_specs` how to put
the results together. Inside, `jax.lax.psum(x, "chips")` is an all-reduce, and `pmean` is its mean.
"""


# %%
@jax.jit
@jax.shard_map(mesh=mesh, in_specs=P("chips"), out_specs=(P("chips"), P()))
def sums(shard):
    print("inside, the shape is", shard.shape)
    own = shard.sum(keepdims=True)
    return own, jax.lax.psum(own, "chips")


print("each device's sum {}, and the total {}".format(*sums(np.arange(8))))

# %% [markdown]
"""
The usual recipe says: take the gradient on each device, and average the gradients. Let's try it on
a model with one weight. **Predict:** which of these agree with one device?
"""


# %%
def error(w, x):
    return jnp.mean((w * x - 1) ** 2)


def average_the_gradients(w, x):
    return jax.lax.pmean(jax.grad(error)(w, x), "chips")


def average_the_loss(w, x):
    return jax.grad(lambda w: jax.lax.pmean(error(w, x), "chips"))(w)


def own_copy_first(w, x):
    return average_the_gradients(jax.lax.pcast(w, "chips", to="varying"), x)


x = np.arange(8, dtype=np.float32)
print(f"{'one device':22} {jax.jit(jax.grad(error))(1.0, x):.1f}")
for way in [average_the_gradients, average_the_loss, own_copy_first]:
    mapped = jax.shard_map(way, mesh=mesh, in_specs=(P(), P("chips")), out_specs=P())
    print(f"{way.__name__:22} {jax.jit(mapped)(1.0, x):.1f}")

# %% [markdown]
"""
The usual recipe is four times too large. JAX knows that `w` is *one* value that all the devices
use, so `jax.grad` has already added up their parts, and `pmean` then averages four equal sums.

Either average the loss and let `jax.grad` do the rest, or say with `pcast` that each device has a
`w` of its own. Then gradients stay on their devices, and it is up to you to combine them.
"""

# %% exercise="combine_gradients"

# %% [markdown]
"""
## 4. Fully sharded: split the weights too

Here is a small transformer, which reads text and scores each possible next letter. For us it is a
dict of weights and a loss. Its layers name their axes, which will help us to cut them.

`jax.eval_shape` gives the shapes of a function's results without computing them. We fill those with
starting values from NumPy, which has nothing to compile.
"""


# %%
def outline(**sizes):
    """A transformer with shapes in place of its arrays."""
    init = functools.partial(jt.Transformer.init, jt.TransformerConfig(**sizes))
    return jax.eval_shape(init, jax.random.key(0))


def starting_value(path, weight):
    mean, spread = {"scale": (1, 0), "bias": (0, 0)}.get(path[-1].name, (0, 0.02))
    return jax.device_put(rng.normal(mean, spread, weight.shape).astype(weight.dtype))


rng, data, CONTEXT = np.random.default_rng(0), jt.TextData.builtin(), 32
small = outline(vocab=data.vocab_size, context=CONTEXT, layers=2, heads=8, width=64, tied=False)
model = jax.tree.map_with_path(starting_value, small)
parameters = jt.select(model, "").parameters()
weights = dict(zip(parameters.paths, parameters.get(), strict=True))


def as_model(weights):
    return parameters.apply(lambda path, _: weights[path], with_path=True)


def loss(weights, batch):
    """The mean surprise at each next letter, leaving out those that are padding."""
    tokens, scored = batch["tokens"], batch["scored"]
    logits = as_model(weights)(tokens[:, :-1])
    surprise = optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:])
    return jnp.sum(surprise * scored) / jnp.maximum(scored.sum(), 1)


axes = {}
for path, weight in weights.items():
    layer, _, field = path.rpartition(".")
    axes[path] = jt.select(model, layer).get().axes()[field]
    if path.startswith("blocks.0") and field == "weight":
        print(f"{path:30}", dict(zip(axes[path], weight.shape, strict=True)))
print(f"{len(weights)} arrays, {jt.count_params(model):,} numbers")

# %% [markdown]
"""
We will train it with Adam, from optax, the usual library of optimisers. For each weight, Adam keeps
a running average of its gradient and another of the gradient's square, and divides the first by the
root of the second. Data parallelism copies all of that to every device, so more devices make no
room for a larger model.
"""

# %% exercise="training_bytes"

# %% [markdown]
"""
**Fully sharded data parallelism**, or FSDP, still splits the batch, but keeps only a shard of each
weight and of its averages. A weight is gathered when it is needed, as in the fourth case, and each
device updates only its own shard. So it matters little which axis we cut, and one rule serves any
model.

Shapes are all that we need to plan for a model that we could not build. **Predict:** does the
largest GPT-2, with 1.56 billion weights, fit on eight devices of 16 GB?
"""


# %%
def fsdp_spec(shape, devices):
    """Cuts the longest axis that the devices divide. If there is none, the weight stays whole."""
    even = [length for length in shape if length % devices == 0]
    return P(*[None] * shape.index(max(even)), "chips") if even else P()


if jt.passed("training_bytes"):
    large = outline(vocab=50257, context=1024, layers=48, heads=25, width=1600)
    shapes = dict(enumerate(jax.tree.leaves(large)))
    print(f"{sum(leaf.size for leaf in shapes.values()) / 1e9:.2f} billion weights")
    for name, rule in {"data-parallel": lambda *_: P(), "fully sharded": fsdp_spec}.items():
        specs = {key: rule(leaf.shape, 8) for key, leaf in shapes.items()}
        print(f"{name}: {training_bytes(shapes, specs, {'chips': 8}) / 1e9:.1f} GB on each device")

# %% [markdown]
"""
With data parallelism it does not, even before the first gradient. Fully sharded, it leaves most of
each device free for the step itself.

## 5. Tensor parallelism: split the arithmetic

FSDP moves weights, and needs a batch with rows for every device. **Tensor parallelism** leaves the
weights where they are. Every device sees the whole batch, and does a part of each layer.

Half of a transformer's block is an MLP: a matrix `up` that makes many hidden units, an activation
function, and a matrix `down`. We could cut `up` along its inputs, as in the third case, or along
its outputs, as in the second. **Predict:** which lets each device apply the activation by itself?
"""

# %%
x, up = rng.normal(size=(5, 8)), rng.normal(size=(6, 8))  # up is [hidden, width]
gelu = jax.jit(jax.nn.gelu)
whole = gelu(x @ up.T)
for name, result in {
    "inputs": gelu(x[:, :4] @ up[:, :4].T) + gelu(x[:, 4:] @ up[:, 4:].T),
    "outputs": np.hstack([gelu(x @ up[:3].T), gelu(x @ up[3:].T)]),
}.items():
    print(f"cut along its {name}: off by up to {np.abs(result - whole).max():.3f}")

# %% [markdown]
"""
Its outputs. The activation of a sum is not the sum of the activations, so the other cut would need
an all-reduce first. Better still, the hidden units come out cut just as `down` wants them, if we
cut `down` along its inputs.
"""

# %% exercise="split_mlp"

# %% [markdown]
"""
The other half of a block is attention. It is made of **heads** that work independently, between a
matrix `qkv` and a matrix `out`, just as hidden units do between `up` and `down`. So the rule is to
cut every weight along `head` or `hidden`, and to let the compiler write what you just wrote.

**Predict:** with two blocks, how many times your MLP's traffic should the model send? A colleague
has cut one weight along another axis. Will their loss show it?
"""


# %%
def cut_along(path, names):
    return P(*("chips" if axis in names else None for axis in axes[path]))


tensor_specs = {path: cut_along(path, ["head", "hidden"]) for path in weights}
slip = [path for path in weights if axes[path][-1] == "dim" and "bias" not in path][-1]
hasty_specs = tensor_specs | {slip: cut_along(slip, ["dim"])}

if jt.passed("split_mlp"):
    mlp = model.blocks[0].mlp
    specs = (P(), P("chips"), P("chips"), P(None, "chips"), P())
    yours = jax.jit(jax.shard_map(split_mlp, mesh=mesh, in_specs=specs, out_specs=P()))
    x = np.ones((16 * CONTEXT, 64), np.float32)  # a row for each letter of the batch
    lowered = yours.lower(x, mlp.up.weight, mlp.up.bias, mlp.down.weight, mlp.down.bias)
    print("your MLP alone:", collectives(lowered.compile()))

    batch = data.batch(rng, 16, CONTEXT)
    for name, specs in {"by the rule": tensor_specs, "colleague's": hasty_specs}.items():
        arguments = place((weights, batch), (specs, P()))
        compiled = jax.jit(loss).lower(*arguments).compile()
        print(f"{name}: loss {compiled(*arguments):.4f}, with {collectives(compiled)}")

# %% [markdown]
"""
The rule sends four times as much: one all-reduce for each half of each block. The colleague's loss
is right, and only the count shows their slip, as an extra all-to-all. Here is their model. Open
`blocks`, and click a weight to see its named axes and its shards.
"""

# %%
jt.show(as_model(place(weights, hasty_specs)))

# %% exercise="badly_cut_weight"

# %%
peek = False  # set it to True to do without the explorer
if peek:
    for path, spec in hasty_specs.items():
        if any(spec):
            print(f"{path:30} is cut along {axes[path][tuple(spec).index('chips')]}")

# %% [markdown]
"""
## 6. Train it every way

One training step serves every layout, and mentions no device. `out_shardings` makes the state leave
a step as it came in, and `donate_argnums` lets the step reuse its memory.

There are three ways to get the gradient. The plain one leaves everything to the compiler. FSDP's
asks for whole weights with `with_sharding_constraint`, or else the compiler might choose to move
the activations. The last is yours, from `shard_map` and `combine_gradients`.
"""

# %%
plain = jax.value_and_grad(loss)


def gathering(weights, batch):
    return plain(jax.lax.with_sharding_constraint(weights, NamedSharding(mesh, P())), batch)


@jax.shard_map(mesh=mesh, in_specs=(P(), P("chips")), out_specs=P())
def by_hand(weights, batch):
    value, grads = plain(jax.lax.pcast(weights, "chips", to="varying"), batch)
    both = combine_gradients({"value": value, "grads": grads}, batch["scored"].sum())
    return both["value"], both["grads"]  # the loss is a mean too, and combines in the same way


STEPS = 40
optimizer = optax.adam(1e-3)  # at twice this rate, rounding errors can grow to 3%
batches = [data.batch(rng, 16, CONTEXT) for _ in range(STEPS)]
for batch in batches:  # as if the rows were texts of different lengths, with padding after them
    batch["scored"] = np.arange(CONTEXT) < rng.integers(8, 33, (16, 1))


def train(gradient, specs, batch_spec, mesh=mesh):
    def step(state, batch):
        weights, averages = state
        value, grads = gradient(weights, batch)
        updates, averages = optimizer.update(grads, averages)
        return (optax.apply_updates(weights, updates), averages), value, grads["embedding"]

    average_specs = optax.ScaleByAdamState(count=P(), mu=specs, nu=specs), optax.EmptyState()
    start = jax.device_get(
        (weights, jax.jit(optimizer.init)(weights))
    )  # a copy, for the step to use up
    state = place(start, (specs, average_specs), mesh)
    kept = jax.tree.map(lambda leaf: leaf.sharding, state)
    shardings = kept, NamedSharding(mesh, P()), kept[0]["embedding"]
    jitted = jax.jit(step, out_shardings=shardings, donate_argnums=0)
    with jax.default_matmul_precision("highest"):  # an accelerator's default would blur our test
        compiled = jitted.lower(state, place(batches[0], batch_spec, mesh)).compile()

    history = []
    for batch in batches:
        state, value, probe = compiled(state, place(batch, batch_spec, mesh))
        history.append([float(value), np.linalg.norm(probe)])
    held = sum(
        leaf.addressable_shards[0].data.nbytes for leaf in jax.tree.leaves(state) if leaf.ndim
    )
    return {"history": np.array(history), "bytes": held, "step": compiled}


# %% [markdown]
"""
**Predict:** which layout holds the least on a device, and which sends the most?
"""

# %%
if jt.passed("combine_gradients", "training_bytes"):
    copies = dict.fromkeys(weights, P())
    fsdp_specs = {path: fsdp_spec(weight.shape, DEVICES) for path, weight in weights.items()}
    layouts = {
        "one device": (plain, copies, P(), Mesh(np.array(jax.devices()[:1]), ("chips",))),
        "data, by hand": (by_hand, copies, P("chips")),
        "data": (plain, copies, P("chips")),
        "fully sharded": (gathering, fsdp_specs, P("chips")),
        "tensor": (plain, tensor_specs, P()),
    }
    runs = {}
    for name, layout in layouts.items():
        runs[name] = run = train(*layout)
        assert run["bytes"] == training_bytes(weights, layout[1], {"chips": DEVICES})
        print(f"{name:14} {run['bytes'] / 1e3:5,.0f} kB   {collectives(run['step'])}")

# %% [markdown]
"""
Your `training_bytes` got every size right, to the byte.

- **Data parallelism** saves no memory. It sends one gradient, whose arrays the compiler has merged
  into one all-reduce. The other all-reduce is the count of letters.
- **Fully sharded** holds a quarter, and pays by gathering the whole model at every step. Each
  device needs only a shard of the gradient, so a reduce-scatter would do, but the CPU's compiler
  uses an all-reduce.
- **Tensor parallelism** holds over a quarter, since weights with no heads or hidden units stay
  whole. It sends the most here: four all-reduces forwards, and four backwards. They carry
  activations, so they grow with the batch, while the others' traffic grows with the model.

Did they all learn the same thing? A loss curve alone is a weak test. Adam divides a gradient by its
own size, so the one that was four times too large would have trained all but identically. We
compare the size of a gradient too.
"""

# %%
if jt.passed("combine_gradients", "training_bytes"):
    _, plots = plt.subplots(1, 2, figsize=(9, 3))
    expected = runs["one device"]["history"]
    for index, (name, run) in enumerate(runs.items()):
        gap = np.abs(run["history"] / expected - 1).max(axis=0)
        print(
            f"{name:14} last loss {run['history'][-1, 0]:.4f}"
            f"   largest relative gap: loss {gap[0]:.0e}, gradient {gap[1]:.0e}"
        )
        # Training magnifies rounding errors, so the first steps make the sharper test.
        np.testing.assert_allclose(run["history"][:5], expected[:5], rtol=1e-4, err_msg=name)
        np.testing.assert_allclose(run["history"], expected, rtol=1e-2, err_msg=name)
        for plot, values in zip(plots, run["history"].T, strict=True):
            plot.plot(values, linewidth=7 - 1.5 * index, label=name)
    plots[0].set(xlabel="step", title="loss")
    plots[1].set(xlabel="step", title="size of the embedding's gradient")
    plots[0].legend()
    plt.show()

# %% [markdown]
"""
Five curves lie on top of each other. They differ only by rounding, since the sums are taken in
different orders.

## 7. Optional: a TPU slice, or several hosts

Large runs mix the layouts, on a mesh with an axis for each, as in your `activation_spec`. The
course's own trainer takes such a mix, as in `jt.train(..., layout={"data": 2, "tensor": 2})`.

On one machine with several GPUs or TPU chips, `jax.devices()` lists them, and this notebook uses
them as it stands. A larger TPU slice, or a cluster, has several **hosts**, each attached to a few
of the devices. There you start the *same script on every host*. The specs and the step stay as they
are. Only the mesh and the loop of `train` change, shown here for a split batch:

```python
jax.distributed.initialize()  # before any other use of JAX; it waits for the other hosts

# jax.devices() now lists every host's devices, and jax.local_devices() this host's.
mesh = jax.make_mesh((jax.device_count(),), ("chips",), (jax.sharding.AxisType.Auto,))
rows = NamedSharding(mesh, P("chips"))
state = place(start, (specs, average_specs), mesh)  # every host builds it from the same key

rng = np.random.default_rng(jax.process_index())  # but each reads different rows
for _ in range(STEPS):
    own = data.batch(rng, 16 // jax.process_count(), CONTEXT)
    batch = jax.make_array_from_process_local_data(rows, own)
    state, value, _ = jitted(state, batch)
    if jax.process_index() == 0:
        print(value)
```

On Cloud TPU and under Slurm, `initialize` finds the other hosts by itself. Elsewhere, give it the
first host's address, the number of processes, and this one's index. `jax.make_mesh` orders a TPU's
chips to suit their wiring. `Auto` leaves the sharding of intermediate arrays to the compiler, as
our `Mesh` did. Without it, `make_mesh` makes sharding part of each array's type, and JAX asks you
wherever there is a choice.

- **Every host must run every step.** Put one under `if jax.process_index() == 0`, and that host
  waits for the others at the first collective.
- **A host can read only its own shards.** The loss is replicated, so it prints. To save sharded
  weights, use a library that lets each host write its part, such as Orbax.
- **Keep tensor parallelism on the fastest links,** since each layer waits for its all-reduce. Split
  the batch across the slower ones.
- **Sizes must divide.** The batch needs rows for every device, and tensor parallelism needs heads.

These lines were tried with two processes on one CPU, and not on a TPU or a GPU. Simulated devices
share the same cores, so they show that a program is right and what it sends, and nothing about its
speed. `jt.train` runs on several hosts too, after the same call to `initialize`.

## What you can do now

- Place an array with a mesh and a spec, and see its shards.
- Count the collectives in a compiled program, and notice one that should not be there.
- Write your own with `jax.shard_map`, and say when `jax.grad` has summed for you.
- Work out the bytes on a device before you build the model.
- Choose a layout: data-parallel if the model fits, fully sharded if it does not, and
  tensor-parallel as well when the batch has too few rows for the devices.
- Test a layout against one device, by its gradients as well as its loss.

To read next: [ZeRO](https://arxiv.org/abs/1910.02054) (Rajbhandari and others, 2019), the idea
behind FSDP, and [Megatron-LM](https://arxiv.org/abs/1909.08053) (Shoeybi and others, 2019), the
source of the split MLP.

Next is [26 · Sharded HMC](26-hmc.ipynb), which shards a sampler with a parameter for every row.
"""

# %%
jt.progress()
