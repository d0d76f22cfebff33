# %% [markdown]
"""
# 09 · jaxpr and XLA

**After `jax.jit`, your Python no longer runs. So what does, what does it cost, and can you ship it
without your source code?**

You will follow a transformer all the way down:

> Python → tracers → **jaxpr** → **StableHLO** → fused **kernels**

On the way you will write an interpreter that runs it, count its arithmetic, and export it to a file
that takes any batch size.

You need pytrees from [03 · Pytrees](03-pytrees.ipynb), tracing from [05 · jit](05-jit.ipynb),
`scan` from [07 · Control flow](07-control-flow.ipynb), and [08 · einsum](08-einsum.ipynb). The
lesson runs on the CPU, since each kind of device gets different kernels. Allow 60 minutes.
"""

# %%
import math
import re
import tempfile
from collections import Counter
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

import jaxtutor as jt

jax.config.update("jax_platforms", "cpu")
jt.explain_errors()

# %% [markdown]
"""
## 1. A program that you can loop over

Tracing turns a function into a jaxpr. Here is one that uses three kinds of value: an argument `x`,
a global array `w`, and the number 2. **Predict:** which of them become variables?
"""

# %%
x, w = jnp.ones((4, 3)), jnp.full((3, 2), 0.1)


def layer(x):
    print("Python sees", x)
    return jnp.tanh(x @ w) * 2


small = jax.make_jaxpr(layer)(x)
small

# %% [markdown]
"""
`w` is the variable `a`, before the semicolon, and `x` is `b`. The 2 is written where it is used.
Then come three **equations**, one for each operation that the tracers went through. Each applies a
**primitive**, one of JAX's basic operations, and names the result.

This is no mere printout. It is a Python object, with few parts:

| part | what it holds |
|---|---|
| `jaxpr.invars` | a variable for each array among the arguments |
| `jaxpr.constvars`, `jaxpr.consts` | a variable for each closed-over array, and its value |
| `jaxpr.eqns` | the equations, in an order in which they can run |
| `jaxpr.outvars` | what is returned |
| `eqn.primitive`, `eqn.params` | an operation, and a dict of its fixed settings |
| `eqn.invars`, `eqn.outvars` | what an equation reads, and the variables that it defines |

A variable has no value, only a type: `var.aval`, with a `shape` and a `dtype`. In place of a
variable you may find a **`Literal`**, which carries its value in `.val`.
"""

# %%
for eqn in small.eqns:
    inputs = [f"literal {v.val}" if isinstance(v, Literal) else v.aval.shape for v in eqn.invars]
    print(f"{eqn.primitive.name:12}", inputs, "->", [v.aval.shape for v in eqn.outvars])
print("consts:", [const.shape for const in small.consts])

# %% [markdown]
"""
A jaxpr that comes with its `consts`, as this one does, is called **closed**.

## 2. Jaxprs inside jaxprs

**Predict:** how many equations does it take to compute `relu`, which is `max(x, 0)`?
"""

# %%
nested = jax.make_jaxpr(lambda x: jax.nn.relu(x @ w) * 2)(x)
nested

# %% [markdown]
"""
Three, one inside another. `custom_jvp_call` attaches a hand-written derivative, `jit` marks a
jitted function, and only `max` does any work. The first two hold a whole jaxpr among their
`params`. So does `scan`, and `cond` holds one for each branch.

`jaxpr.eqns` lists only the top level. `jaxprs_in_params` finds the jaxprs one level down, whatever
their parameter is called:
"""

# %%
for eqn in nested.eqns:
    inside = [[e.primitive.name for e in inner.eqns] for inner in jaxprs_in_params(eqn.params)]
    print(f"{eqn.primitive.name:16}", inside)

# %% exercise="count_primitives"

# %% [markdown]
"""
Now for a real program. You will build a transformer in lesson 19. Today it is a black box: a pytree
of weights that you can call, which maps tokens to **logits**, a score for each possible next token.

Its weights are random, which changes nothing about the program. **Predict:** how many different
primitives does a transformer need?
"""

# %%
config = jt.TransformerConfig(vocab=96, context=32, layers=4, heads=4, width=64)
shapes = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))  # only traces
rng = np.random.default_rng(0)
model = jax.tree.map(lambda leaf: jax.device_put(rng.normal(0, 0.3, leaf.shape)), shapes)
weights, structure = jax.tree.flatten(model)


def forward(weights, tokens):
    return jax.tree.unflatten(structure, weights)(tokens)


tokens = rng.integers(96, size=(2, 32), dtype=np.int32)  # [batch, seq]
program = jax.make_jaxpr(forward)(weights, tokens)
print(len(program.invars), "inputs ->", program.outvars[0].aval)

if jt.passed("count_primitives"):
    counts = count_primitives(program)
    print(f"{sum(counts.values())} equations, of {len(counts)} primitives")
    print(*(f"{name} {n}" for name, n in Counter(counts).most_common()), sep=", ")

# %% [markdown]
"""
About two dozen. Tracers stood in for the weights and the tokens, and recorded only what was done to
them, so the classes, the pytree and the loop over four blocks have all gone. That is why `grad` and
`vmap` work on any model: they need only a rule for each primitive.

## 3. An interpreter

You can give primitives rules of your own. To run one, call `primitive.bind(*inputs, **params)`, as
`jnp` functions do in the end. An interpreter does that for each equation in turn, and keeps a dict
from each variable to its value.

There is one trap. **Predict:** `neg` and `sort` each make one array. What does `bind` return?
"""

# %%
row = jnp.array([3.0, 1.0, 2.0])
for f in [jax.lax.neg, jax.lax.sort, lambda row: jax.lax.top_k(row, 2)]:
    jaxpr = jax.make_jaxpr(f)(row)
    values = {jaxpr.invars[0]: row}
    (eqn,) = jaxpr.eqns
    result = eqn.primitive.bind(*[values[var] for var in eqn.invars], **eqn.params)
    print(f"{eqn.primitive.name:6}multiple_results={eqn.primitive.multiple_results}", repr(result))

# %% [markdown]
"""
For `sort`, a list of one. A primitive with `multiple_results` always returns a list, with an item
for each of `eqn.outvars`, and any other returns a bare array.

A nested jaxpr is a function of its own. Its `invars` stand for the inputs of the equation that
holds it, and it sees no other variable from outside.
"""

# %% exercise="run_jaxpr"

# %% [markdown]
"""
Does it run the transformer? We compare it with JAX's compiled version. Then we use a rule to ask
something that would otherwise mean editing every layer: what if each matrix product rounded its
inputs to `bfloat16`, which keeps under three decimal digits?

**Predict:** at how many of the 64 positions will the top-scoring token change?
"""


# %%
def rounded_dot(a, b, **params):
    a, b = (matrix.astype(jnp.bfloat16).astype(jnp.float32) for matrix in (a, b))
    return jax.lax.dot_general_p.bind(a, b, **params)


if jt.passed("run_jaxpr"):
    expected = jax.jit(forward)(weights, tokens)
    (logits,) = run_jaxpr(program, [*weights, tokens], {})
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    print(f"largest logit: {abs(expected).max():.1f}")
    print(f"your interpreter differs from jax.jit by {abs(logits - expected).max():.0e}")

    (rough,) = run_jaxpr(program, [*weights, tokens], {"dot_general": rounded_dot})
    changed = np.sum(np.argmax(rough, -1) != np.argmax(expected, -1))
    print(f"with bfloat16: by {abs(rough - expected).max():.0e}, top tokens changed: {changed}")

# %% [markdown]
"""
With no rules, you agree with JAX to float32's rounding. With `bfloat16` the error is thousands of
times larger, yet the top token stays the same nearly everywhere. You have written a transformation,
and it works on a model whose source you have not seen.

## 4. What does it cost?

A **FLOP** is one floating-point operation. `[m, k] @ [k, n]` makes `m * n` sums of `k` terms, and
by convention a term costs two FLOPs, to multiply and to add: `2 * m * n * k` in all.

Every `@`, and every `einsum` of two arrays that sums over a shared letter, becomes a `dot_general`.
Its `dimension_numbers` give the positions of the **contracted** axes, which are summed over, and of
the **batch** axes, which are paired off and kept. **Predict** them for the last line.
"""

# %%
for formula, *sizes in [
    ("ik,kj->ij", (3, 5), (5, 7)),
    ("bik,bkj->bij", (2, 3, 5), (2, 5, 7)),
    ("ihd,jhd->ij", (3, 4, 5), (7, 4, 5)),
]:
    (eqn,) = jax.make_jaxpr(jnp.einsum, static_argnums=0)(formula, *map(np.ones, sizes)).eqns
    contracted, batch = eqn.params["dimension_numbers"]  # each is (left's axes, right's axes)
    shape = eqn.outvars[0].aval.shape
    print(f"{formula:13} contracted {contracted!s:17} batch {batch!s:13} {math.prod(shape)} sums")

# %% exercise="dot_flops"

# %% [markdown]
"""
To price a whole program, add those up. But an equation that is written once may run many times:
"""


# %%
def loop(x):
    return jax.lax.scan(lambda x, _: (x @ w @ w.T, None), x, length=10)[0]


(eqn,) = jax.make_jaxpr(loop)(x).eqns
print(eqn.primitive.name, eqn.params["length"], [e.primitive for e in eqn.params["jaxpr"].eqns])

# %% exercise="matmul_flops"

# %% [markdown]
"""
XLA, the compiler, makes a count of its own, which `cost_analysis` reports. We compare the two on a
lone product, on the transformer, and on that loop.

**Predict:** you count only 25 of the transformer's equations, out of more than 350. What share of
XLA's total will you have? And for the loop?
"""

# %%
if jt.passed("dot_flops", "matmul_flops"):
    ratios = {}
    for name, f, args in [
        ("product", jnp.matmul, (np.ones((2, 3, 5)), np.ones((2, 5, 7)))),
        ("transformer", forward, (weights, tokens)),
        ("loop", loop, (x,)),
    ]:
        yours = int(matmul_flops(jax.make_jaxpr(f)(*args)))
        theirs = int(jax.jit(f).lower(*args).cost_analysis()["flops"])
        ratios[name] = yours / theirs
        print(f"{name:12} yours {yours:10,}   XLA {theirs:10,}   {ratios[name]:4.0%}")
    assert ratios["product"] == 1 and 0.95 < ratios["transformer"] < 1

# %% [markdown]
"""
On a product you agree exactly. Products are 96% of the transformer's arithmetic, and the rest is
small operations such as `add` and `mul`, which XLA counts too.

On the loop, yours is the count to believe. XLA's analysis counts a loop's body **once**, however
often it runs. Large models often run their blocks in a `scan`, so check before you quote it.

## 5. StableHLO, and then kernels

XLA never sees a jaxpr. `.lower(...)` translates it into **StableHLO**, a language that other
frameworks emit too. **Predict:** the jaxpr below has a `sin` that nothing uses. Does it survive?
"""


# %%
def gate(x):
    jnp.sin(x)
    return x * jnp.tanh(2 * x)


vector = np.ones(1000, np.float32)
print([eqn.primitive for eqn in jax.make_jaxpr(gate)(vector).eqns])
lowered_gate = jax.jit(gate).lower(vector)
print(lowered_gate.as_text())

# %% [markdown]
"""
No: JAX drops dead code as it lowers. The rest is the same program, spelled out more fully. Even the
2 is now broadcast to a vector.

`.compile()` hands this to XLA, which makes **kernels**: pieces of machine code that each read
arrays from memory and write a result back. **Predict:** how many for these four operations?
"""

# %%
text = lowered_gate.compile().as_text()
print(re.sub(r", metadata=\{.*\}", "", text[text.index("\n%") :]).strip())

# %% [markdown]
"""
One. `ENTRY` is the program that runs, and its only step is a **fusion**: a single loop that takes
each number through the whole formula above it. `2 * x` and its `tanh` are never stored as arrays.

### The transformer at each stage

Each block has an `mlp`: a product called `up`, an `activation`, and a product called `down`. The
activation is a curve called GELU. Follow it through the explorer's **Compiled** tab, below.

1. **Cost** has each layer's FLOPs. **Predict** which half of a block costs more, `attention` or
   `mlp`, then open `blocks` to see.
2. **jaxpr** has the equations, folded by the layer that made them. Open `blocks.0.mlp`. Check the
   FLOPs of the `dot_general` in `up` by hand, and count the equations in `activation`.
3. **StableHLO** is the text that XLA is given. Find the first `stablehlo.tanh`: GELU's other steps
   surround it, but the layers have gone.

All three show the program *before* fusion. Back in **Cost**, the top row's "results" adds up the
intermediate arrays. **Predict** how much of that the compiled program needs while it works, then
press **Compile, to measure its memory**.
"""

# %%
jt.show(model, tokens)

# %% [markdown]
"""
A small part of it: most of those arrays are fused away, and the rest take turns in the same memory.
To read the kernels themselves we ask as we did for `gate`, and pick out the first with a `tanh`.

**Predict:** what does fusion save, arithmetic or trips to memory?
"""

# %%
lowered = jax.jit(forward).lower(weights, tokens)
compiled = lowered.compile()
text = compiled.as_text()
print(lowered.as_text().count("= stablehlo."), "StableHLO operations became", end=" ")
print(text.partition("ENTRY")[2].count(" fusion("), "fusions. One of them is:")
kernel = next(part for part in text.split("\n\n") if " tanh(" in part)
print(*re.findall(r" (add|multiply|tanh)\(", kernel), sep=" → ", end="\n\n")

for stage, cost in {"before": lowered.cost_analysis(), "after": compiled.cost_analysis()}.items():
    flops, moved = cost["flops"] / 1e6, cost["bytes accessed"] / 1e6
    print(f"{stage:7}{flops:.1f} million FLOPs, {moved:4.1f} MB read and written")

# %% [markdown]
"""
Trips to memory. That kernel is the whole of GELU, and its first `add` is the bias of `up`, for XLA
knows nothing of layers. By its estimate, much the same arithmetic now moves about a third of the
bytes. The exact figures depend on the version of XLA and on the hardware.

## 6. Export

StableHLO needs none of your Python, so it is a form in which a model can travel. `jax.export`
takes a jitted function and then its arguments, and returns an `Exported`, with the StableHLO
inside. Only the arguments' types matter, so a `jax.ShapeDtypeStruct` can stand in for any array.

**Predict:** we export `gate` for 1000 numbers. Will it take 3?
"""

# %%
fixed = jax.export.export(jax.jit(gate))(jax.ShapeDtypeStruct((1000,), jnp.float32))
try:
    fixed.call(row)
except ValueError as error:
    print(str(error).splitlines()[0])

# %% [markdown]
"""
No. `jit` would trace again, but here there is no Python left to trace. The cure is to trace with a
**symbol** in place of the size. `symbolic_shape` returns a tuple of them, and you can mix a symbol
with ordinary sizes in a shape.
"""

# %%
(n,) = jax.export.symbolic_shape("n")
flexible = jax.export.export(jax.jit(gate))(jax.ShapeDtypeStruct((n,), jnp.float32))
print(flexible.in_avals, "->", flexible.call(row))
print(re.search(r"stablehlo\.tanh.*xf32>", flexible.mlir_module())[0])

# %% [markdown]
"""
The `?` is a size that StableHLO leaves open. XLA still compiles for each size when it first meets
it. What you are spared is the tracing, and so the source.

One more choice: the weights can be an argument, or the function can close over them, as `layer` did
over `w`. **Predict:** does that change the size of the export?
"""

# %%
for name, exported in {
    "as an argument": jax.export.export(jax.jit(forward))(weights, tokens),
    "closed over": jax.export.export(jax.jit(lambda tokens: forward(weights, tokens)))(tokens),
}.items():
    print(f"weights {name:15}{len(exported.mlir_module_serialized) / 1000:4.0f} kB")

# %% [markdown]
"""
Closed-over arrays are consts, and consts are **baked in** to the program. That makes one
self-contained file, but it holds every weight, and each new checkpoint needs a new export.
"""

# %% exercise="export_any_batch"

# %% [markdown]
"""
Now ship the transformer. We export it from an example with a batch of 2, and run it on batch sizes
that it has never seen.
"""

# %%
if jt.passed("export_any_batch"):
    shipped = export_any_batch(forward, weights, tokens)
    print(shipped.in_avals[-1], "->", shipped.out_avals[0], "on", shipped.platforms)

    fresh = rng.integers(96, size=(6, 32), dtype=np.int32)
    expected = np.concatenate([jax.jit(forward)(weights, pair) for pair in np.split(fresh, 3)])
    for size in [1, 6]:
        logits = np.asarray(shipped.call(weights, fresh[:size]))
        np.testing.assert_allclose(logits, expected[:size], atol=1e-4)
        print(f"batch {size}: differs from jax.jit by {abs(logits - expected[:size]).max():.0e}")

# %% [markdown]
"""
One export gives the model's logits at both sizes. Last, we write it to a file and read it back,
for which JAX needs the `flatbuffers` package. This is why `forward` takes a plain list of weights:
a file can't describe a pytree class of your own unless you register it for that.
"""

# %%
if jt.passed("export_any_batch") and jt.installed("flatbuffers"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "transformer.jaxexport")
        size = path.write_bytes(shipped.serialize())
        loaded = jax.export.deserialize(bytearray(path.read_bytes()))
    logits = np.asarray(loaded.call(weights, fresh))
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    print(f"from a file of {size / 1000:.0f} kB: differs by {abs(logits - expected).max():.0e}")

# %% [markdown]
"""
Whoever loads that file needs JAX and the weights, but neither `forward` nor jaxtutor. An export is
made for the platform that you are on, unless you name others with `platforms=`.

## What you can do now

| stage | how to get it | what it tells you |
|---|---|---|
| jaxpr | `jax.make_jaxpr(f)(x)` | what was traced, as data that you can walk and run |
| StableHLO | `jax.jit(f).lower(x).as_text()` | what XLA is given, and what an export holds |
| kernels | `jax.jit(f).lower(x).compile().as_text()` | what was fused, and so what runs |

- Walk a jaxpr, and not forget its literals, its consts or its nested jaxprs.
- Change what a primitive does throughout a model, with an interpreter and one rule.
- Count FLOPs from shapes, and say why `cost_analysis` differs: small operations, and loops.
- Export with a symbolic batch, and with the weights as an argument.

To read next: JAX's guides to [the jaxpr language](https://docs.jax.dev/en/latest/jaxpr.html) and to
[exporting](https://docs.jax.dev/en/latest/export/export.html), and
[Autodidax](https://docs.jax.dev/en/latest/autodidax.html), which builds JAX's core from scratch.

Next is [10 · ONNX](10-onnx.ipynb), where the same walk over a jaxpr translates each equation, so
that a model can run without JAX.
"""

# %%
jt.progress()
