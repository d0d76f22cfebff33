# %% [markdown]
"""
# 10 · ONNX

**Your model is in JAX, and it has to run in a C# service, a phone or a browser. How do you get it
there, and how do you know that it is still the same model?**

The usual answer is **ONNX**, a file format for a model's steps and weights, which runtimes in many
languages can load. You will write a graph by hand, and then a translator from jaxprs. With it you
will export a trained transformer, match its logits in **onnxruntime** to 1e-4 at several batch
sizes, and compare your work with the **jax2onnx** library's.

You need the interpreter and the symbolic batch from [09 · jaxpr and XLA](09-jaxpr.ipynb). The
exercises need no ONNX library, but to see the real thing run, `%pip install onnx onnxruntime`. The
lesson runs on the CPU, so that both sides work in full float32. Allow 60 minutes, and 5 more for
the optional last section.
"""

# %%
import logging
import math  # noqa: F401
import string
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal  # noqa: F401

import jaxtutor as jt

jax.config.update("jax_platforms", "cpu")
jt.explain_errors()

# %% [markdown]
"""
## 1. A model as data

An ONNX **graph** is much like a jaxpr, with strings for variables. It has constants, which ONNX
calls **initializers**, and a list of **nodes** in an order in which they can run. A node has an
**operator**, the names of its inputs, a name for its output, and fixed settings, or **attributes**.

We will keep a graph as plain data, with one input, `"x"`, and one output, `"y"`. **Predict:** what
does this one compute?
"""

# %%
tiny = {
    "constants": {"two": np.float32(2)},
    "nodes": [
        ("Mul", ["x", "two"], "doubled", {}),
        ("Tanh", ["doubled"], "y", {}),
    ],
}

# %% [markdown]
"""
The `onnx` package turns that into the real format, part for part. A file must also declare the
types of its input and output, where a size can be a word, and its **opset**: the edition of the
operators that it means. Name one, or you get the newest, which your runtime may not know yet.

`onnxruntime` is a separate program that loads the file's bytes, and runs them.
"""


# %%
def to_model(graph, x, y):
    """A checked ONNX model. `x` and `y` each have a `shape` and a `dtype`."""
    from onnx import checker, helper, numpy_helper

    def declare(name, array):
        shape = [size if isinstance(size, int) else str(size) for size in array.shape]
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), shape
        )

    nodes = [helper.make_node(op, ins, [out], **attrs) for op, ins, out, attrs in graph["nodes"]]
    arrays = [numpy_helper.from_array(np.asarray(a), n) for n, a in graph["constants"].items()]
    body = helper.make_graph(nodes, "model", [declare("x", x)], [declare("y", y)], arrays)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    checker.check_model(model, full_check=True)  # without full_check, it ignores types
    return model


def in_runtime(model):
    """The model as a function of NumPy arrays, run by onnxruntime."""
    from onnxruntime import InferenceSession

    session = InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {session.get_inputs()[0].name: np.asarray(x)})[0]


row = np.array([-1, 0, 0.5], np.float32)
print("tanh(2 * x):", np.tanh(2 * row))
if jt.installed("onnx", "onnxruntime"):
    import onnx

    tiny_model = to_model(tiny, row, row)
    print("onnxruntime:", in_runtime(tiny_model)(row), end="\n\n")
    print(onnx.printer.to_text(tiny_model))

# %% [markdown]
"""
It computes `tanh(2 * x)`, and that printout is all that the file holds.

**Predict:** what if the 2 were a plain `2.0`, as you would write in JAX?
"""

# %%
if jt.installed("onnx"):
    import onnx

    try:
        to_model({**tiny, "constants": {"two": 2.0}}, row, row)
    except onnx.shape_inference.InferenceError as error:
        print(str(error).strip())

# %% [markdown]
"""
NumPy stores `2.0` as a float64, or "double", and **ONNX never promotes a dtype**. Both inputs of a
`Mul` must have the same one.
"""

# %% exercise="dense_graph"

# %% [markdown]
"""
Is your graph real ONNX? We give it to the checker, and run it in both runtimes.
"""

# %%
rng = np.random.default_rng(0)
weight, bias, x = rng.normal(size=(5, 3)), rng.normal(size=5), rng.normal(size=(2, 3)).astype("f4")

if jt.passed("dense_graph") and jt.installed("onnx", "onnxruntime"):
    dense, expected = dense_graph(weight, bias), jax.nn.relu(x @ weight.T + bias)
    results = {
        "run_graph": run_graph(dense, x),
        "onnxruntime": in_runtime(to_model(dense, x, expected))(x),
    }
    for name, result in results.items():
        np.testing.assert_allclose(result, expected, atol=1e-5)
        print(f"{name:12} differs from JAX by {abs(result - np.asarray(expected)).max():.0e}")

# %% [markdown]
"""
## 2. A translator

Nobody writes a transformer that way. But a jaxpr already lists a model's steps, and in lesson 09
you walked one with a dict from each variable to its value. Let the dict hold each variable's **name
in the graph** instead, and the same walk translates.

Each primitive needs a **rule**, which takes the graph, the equation and the names of its inputs. It
adds nodes, and returns the name of its result. For that it calls `emit`, which comes with the next
exercise. Many rules only change the spelling:
"""


# %%
def renamed(op):
    return lambda graph, eqn, *inputs: emit(graph, op, *inputs)


alike = ["add", "sub", "mul", "div", "max", "and", "exp", "tanh"]
rules = {name: renamed(name.title()) for name in alike}
rules |= {"le": renamed("LessOrEqual"), "stop_gradient": renamed("Identity")}

# %% exercise="translate_jaxpr"

# %% [markdown]
"""
`to_graph` traces a function, hands you the jaxpr, and calls the result `"y"`. **Predict:** `relu`
was three equations, one inside another. How many nodes will it be?
"""


# %%
def to_graph(f, x):
    jaxpr = jax.make_jaxpr(f)(x)
    graph = {"constants": {}, "nodes": [], "batch": x.shape[0]}
    (result,) = translate_jaxpr(graph, jaxpr, ["x"], rules)
    graph["nodes"].append(("Identity", [result], "y", {}))
    return graph


if jt.passed("translate_jaxpr"):
    graph = to_graph(lambda x: jax.nn.relu(jnp.tanh(2 * x)), row)
    print(graph["constants"], *graph["nodes"], run_graph(graph, row), sep="\n")

# %% [markdown]
"""
One, the `Max`. The other two only held it.

## 3. The same name, another meaning

It is tempting to rename `reduce_sum` too. ONNX's `ReduceSum` takes the axes as a second input.
**Predict** the shapes that JAX and ONNX give for a `[2, 3]` array, summed over axis 1, and over no
axes at all.
"""

# %%
table = np.ones((2, 3), np.float32)
for axes in [(1,), ()]:
    graph = {"constants": {}, "nodes": []}
    result = run_graph(graph, table, emit(graph, "ReduceSum", "x", axes))
    print(f"axes {axes!s:5} JAX {jnp.sum(table, axes).shape!s:7} ONNX {result.shape}")

# %% [markdown]
"""
They differ both times. ONNX keeps a reduced axis unless you set the attribute `keepdims=0`, and it
reads "no axes" as "all axes" unless you set `noop_with_empty_axes=1`. Neither raises an error, and
the extra axis goes on to broadcast against whatever it meets.
"""

# %% exercise="reduce_rule"

# %% [markdown]
"""
## 4. Any batch size

A `reshape` equation has its new shape among its `params`, and `Reshape` takes one as an input. So
here is a rule, and a function that flattens a batch of images. We trace it on 2 of them.
**Predict:** will it run on 5?
"""


# %%
def flatten(images):
    return images.reshape(len(images), -1)


rules["reshape"] = lambda graph, eqn, x: emit(graph, "Reshape", x, eqn.params["new_sizes"])

if jt.passed("translate_jaxpr"):
    graph = to_graph(flatten, np.ones((2, 3, 4), np.float32))
    print(graph["constants"])
    try:
        run_graph(graph, np.ones((5, 3, 4), np.float32))
    except ValueError as error:
        print(error)

# %% [markdown]
"""
No. The 2 was an ordinary number by the time JAX recorded it, and now it is a constant of the graph.
Declaring the input as `["batch", 3, 4]` would not take it out again. This is how an export passes
its one test and then fails in service.

So trace with a symbol, as in lesson 09. Then the jaxpr shows which sizes follow the batch, and how:
"""

# %%
(batch,) = jax.export.symbolic_shape("batch")
blank = jax.ShapeDtypeStruct((batch, 3, 4), np.float32)
(eqn,) = jax.make_jaxpr(lambda x: x.reshape(-1, 4))(blank).eqns
sizes = eqn.params["new_sizes"]
print(sizes, [jax.export.is_symbolic_dim(size) for size in sizes], sizes[0] // batch)

# %% [markdown]
"""
`is_symbolic_dim` tells the two kinds of size apart, and `// batch` gives the plain multiple, 3.

The graph has to work out `3*batch` for itself, each time it runs. It can, because in ONNX a shape
is just a vector of int64. `Shape` reads one from an array, from `start` up to `end`. Then you can
`Mul` it like any array, and `Concat` joins the pieces:
"""

# %%
graph = {"constants": {}, "nodes": []}
first = emit(graph, "Shape", "x", end=1)
joined = emit(graph, "Concat", first, [7], axis=0)
print([run_graph(graph, np.ones((rows, 3, 4)), joined) for rows in (2, 5)])

# %% exercise="runtime_shape"

# %% [markdown]
"""
One more primitive holds a shape, and it is the commonest in a transformer. `broadcast_in_dim` says
outright where each axis of its input goes. ONNX's `Expand` broadcasts as NumPy does, lining the
axes up from the right.

**Predict:** both turn `[1, 2]` into a 2 by 2 table below. Is it the same table?
"""

# %%
pair = np.array([1, 2], np.float32)
print("JAX ", jax.lax.broadcast_in_dim(pair, (2, 2), broadcast_dimensions=(0,)).tolist())

graph = {"constants": {}, "nodes": []}
print("ONNX", run_graph(graph, pair, emit(graph, "Expand", "x", [2, 2])).tolist())
print("Unsqueeze:", run_graph(graph, pair, emit(graph, "Unsqueeze", "x", [0, 2])).shape)

# %% [markdown]
"""
One is the other's transpose, with no error to warn you. The last line has the tool that you need:
`Unsqueeze` puts in axes of size 1, at the positions that you list.
"""

# %% exercise="broadcast_rule"

# %% [markdown]
"""
## 5. Is it the same model?

The checker proves that a file is well formed, and no more. To know that it is *your* model, run
both and compare. That is called testing **parity**, and it is only as good as its inputs.

JAX has a `gelu`, and ONNX has a `Gelu`. **Predict:** do they agree to 1e-4?
"""

# %%
if jt.installed("onnx", "onnxruntime"):
    grid = np.linspace(-1, 1, 201, dtype=np.float32)
    for attributes in [{}, {"approximate": "tanh"}]:
        graph = {"constants": {}, "nodes": [("Gelu", ["x"], "y", attributes)]}
        gelu = in_runtime(to_model(graph, grid, grid))
        for limit in [0.1, 4]:
            gap = abs(gelu(limit * grid) - jax.nn.gelu(limit * grid)).max()
            print(f"{attributes!s:24} inputs up to {limit:3}: {gap:.0e}")

# %% [markdown]
"""
On small inputs they do, and on larger ones they are 5e-4 apart. By default ONNX computes the exact
curve, and JAX an approximation with `tanh`, so it takes an attribute to make them agree. A newly
initialised model has small activations, and can pass a test that the trained one fails.

So test with the trained weights, on real inputs, at several batch sizes. Don't demand equality: two
runtimes add in different orders, and in float32 that alone moves the last digit or so.
"""

# %% exercise="parity_gap"

# %% [markdown]
"""
## 6. Export the transformer

You have written the rules that are easiest to get wrong. Here are the rest. Run the cell and move
on: it is there to copy from, when you need a rule of your own.
"""


# %%
def dot_rule(graph, eqn, a, b):
    contracted, batched = eqn.params["dimension_numbers"]
    letters = iter(string.ascii_lowercase)
    left, right = ([next(letters) for _ in var.aval.shape] for var in eqn.invars)
    for i, j in [*zip(*contracted, strict=True), *zip(*batched, strict=True)]:
        right[j] = left[i]
    result = [left[i] for i in batched[0]] + [
        item for item in left + right if (left + right).count(item) == 1
    ]
    formula = f"{''.join(left)},{''.join(right)}->{''.join(result)}"
    return emit(graph, "Einsum", a, b, equation=formula)


def gather_rule(graph, eqn, table, indices):
    numbers, whole_row = eqn.params["dimension_numbers"], (1, *eqn.invars[0].aval.shape[1:])
    is_by_row = numbers.start_index_map == numbers.collapsed_slice_dims == (0,)
    if not is_by_row or eqn.params["slice_sizes"] != whole_row:
        raise NotImplementedError("This rule translates only a lookup of whole rows.")
    return emit(graph, "Gather", table, emit(graph, "Gather", indices, 0, axis=-1))


def reshape_rule(graph, eqn, x):
    if eqn.params["dimensions"]:  # a reshape can transpose first
        x = emit(graph, "Transpose", x, perm=eqn.params["dimensions"])
    return emit(graph, "Reshape", x, runtime_shape(graph, eqn.params["new_sizes"]))


def unstack_rule(graph, eqn, x):
    return [emit(graph, "Gather", x, i, axis=eqn.params["axis"]) for i in range(len(eqn.outvars))]


def split_rule(graph, eqn, x):  # an older JAX unstacks with a split and then a squeeze
    sizes, axis = eqn.params["sizes"], eqn.params["axis"]
    parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return [emit(graph, "Gather", x, part, axis=axis) for part in parts]


def cast_rule(graph, eqn, x):
    codes = {"float32": 1, "int32": 6, "bool": 9}  # ONNX numbers its dtypes
    return emit(graph, "Cast", x, to=codes[eqn.params["new_dtype"].name])


rules |= {
    "dot_general": dot_rule,
    "gather": gather_rule,
    "reshape": reshape_rule,
    "unstack": unstack_rule,
    "split": split_rule,
    "squeeze": lambda g, eqn, x: emit(g, "Reshape", x, runtime_shape(g, eqn.outvars[0].aval.shape)),
    "transpose": lambda g, eqn, x: emit(g, "Transpose", x, perm=eqn.params["permutation"]),
    "rsqrt": lambda g, eqn, x: emit(g, "Reciprocal", emit(g, "Sqrt", x)),
    "integer_pow": lambda g, eqn, x: emit(g, "Pow", x, np.float32(eqn.params["y"])),
    "convert_element_type": cast_rule,
    "select_n": lambda g, eqn, test, no, yes: emit(g, "Where", test, yes, no),  # note the order
    "iota": lambda g, eqn: constant(g, eqn.primitive.bind(**eqn.params)),  # an arange
}

# %% [markdown]
"""
Now for something worth shipping. We train the course's transformer for a few seconds to predict the
next character of Python's reference manual, and translate it with a symbolic batch. The function
closes over the model, so its weights become the graph's constants.
"""

# %%
ready = jt.passed("translate_jaxpr", "reduce_rule", "runtime_shape", "broadcast_rule", "parity_gap")
if ready:
    data = jt.TextData.builtin()
    config = jt.TransformerConfig(vocab=data.vocab_size, context=32, layers=2, heads=4, width=64)
    model = jt.Transformer.init(config, jax.random.key(0))
    model = jt.train(model, data, steps=600, batch=16, show=False).model

    def forward(tokens):
        return model(tokens)

    rules["reduce_sum"] = rules["reduce_max"] = reduce_rule
    rules["broadcast_in_dim"] = broadcast_rule
    any_tokens = jax.ShapeDtypeStruct((batch, 32), np.int32)
    translated = to_graph(forward, any_tokens)
    counts = Counter(op for op, *_ in translated["nodes"])
    print(f"{counts.total()} nodes:", ", ".join(f"{op} {n}" for op, n in counts.most_common()))

# %% [markdown]
"""
The graph has never seen a batch size. We test it on passages that the model was not trained on, in
batches of 1, 3 and 16. **Predict** the gap, to a power of ten.
"""

# %%
if ready:
    passages = np.asarray(data.validation[: 16 * 32], np.int32).reshape(16, 32)
    batches, original = [passages[:size] for size in (1, 3, 16)], jax.jit(forward)
    print(f"largest logit: {abs(original(passages)).max():.1f}")

    gap = parity_gap(original, lambda tokens: run_graph(translated, tokens), batches)
    print(f"run_graph differs from JAX by {gap:.0e}")
    assert gap < 1e-4

if ready and jt.installed("onnx", "onnxruntime"):
    exported = to_model(translated, any_tokens, jax.eval_shape(forward, any_tokens))
    yours = in_runtime(exported)
    for tokens in batches:
        np.testing.assert_allclose(yours(tokens), original(tokens), rtol=0, atol=1e-4)
        gap = parity_gap(original, yours, [tokens])
        print(f"onnxruntime differs from JAX by {gap:.0e} at batch {len(tokens)}")

# %% [markdown]
"""
Well inside 1e-4, at every size, in a runtime that has never heard of JAX. To prove the point, we
save the file and write some text from it, with nothing but onnxruntime, NumPy and the tokenizer.
Each step reads the last 32 characters, and draws the next.
"""

# %%
if ready and jt.installed("onnx", "onnxruntime"):
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "transformer.onnx")
        print(f"{path.name}: {path.write_bytes(exported.SerializeToString()) / 1000:.0f} kB")
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    text = passages[:3]
    for _ in range(60):
        (logits,) = session.run(["y"], {"x": text[:, -32:]})
        noisy = logits[:, -1] / 0.6 + rng.gumbel(size=logits[:, -1].shape)
        text = np.column_stack([text, noisy.argmax(-1).astype(np.int32)])
    print(*(repr(data.tokenizer.decode(line[32:])) for line in text), sep="\n")

# %% [markdown]
"""
It is babble, as you would expect of so brief a training, but it is the model's own babble.

Know what you have left behind. The length is fixed at 32, since only the batch was a symbol. The
tokenizer is not in the file. And parity holds for valid inputs only: given a token beyond the
vocabulary, this model returns `nan` in JAX, and onnxruntime raises an error.

## 7. Optional: the jax2onnx library

Your translator stops with a `KeyError` at any primitive that has no rule, such as a convolution or
a `scan`. [jax2onnx](https://github.com/enpasos/jax2onnx) has rules for far more. It also swaps
functions such as `jax.nn.softmax` for its own while it traces, so that it can emit one node where
the jaxpr would have had several.

That ties it closely to JAX's insides, with two consequences:

- **It lags behind JAX.** jax2onnx 0.17 works with JAX 0.10, and fails with JAX 0.12. It also needs
  an older Orbax. So give it an environment of its own: `pip install "jax==0.10.*" jax2onnx`.
- **A swapped function can behave differently.** Its `jnp.shape` returns an array, where our layers
  check their inputs against a tuple. So we put a plain one back while the model is traced.
"""

# %%
SUPPORTED_JAX = (0, 10)  # raise this to try a later release of jax2onnx


def traceable(tokens):
    with mock.patch.object(jnp, "shape", np.shape):
        return forward(tokens)


if jax.__version_info__[:2] > SUPPORTED_JAX:
    print(f"You have JAX {jax.__version__}, and jax2onnx 0.17 is known to work only up to 0.10.")
    print("So it is not run here. Your own translator, above, does not depend on it.")
elif ready and jt.installed("onnx", "onnxruntime", "jax2onnx"):
    import jax2onnx

    logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # it notes each value of unknown type
    converted = jax2onnx.to_onnx(traceable, [jax.ShapeDtypeStruct(("batch", 32), np.int32)])
    theirs = in_runtime(converted)
    for name, other in {"JAX": original, "your export": yours}.items():
        gap = parity_gap(other, theirs, batches)
        print(f"jax2onnx's export differs from {name} by {gap:.0e}")
        assert gap < 1e-4

    operators = {node.op_type for node in converted.graph.node}
    print(f"{len(converted.graph.node)} nodes, against your {counts.total()}")
    print("operators that you did not use:", *sorted(operators - set(counts)))

# %% [markdown]
"""
Where it runs, the two exports agree with JAX and with each other. Whichever tool makes the file,
keep the test of parity: it is the only step that compares the file with your model.

## What you can do now

| symptom | likely cause |
|---|---|
| a complaint about `tensor(double)` | a Python or NumPy number became a float64 constant |
| the runtime refuses the file's version | no opset was named, so it got the newest |
| works at one batch size only | a shape was stored as a constant |
| right shape, wrong numbers | a weight or a broadcast is transposed |
| off by a little, everywhere | an operator's default differs, as with `Gelu` |

- Read an ONNX graph, write one by hand, and check it with `full_check=True`.
- Translate a jaxpr with one rule for each primitive, and add a rule when one is missing.
- Keep the batch dynamic, by tracing with a symbol and computing shapes in the graph.
- Test parity so that a wrong shape, a `nan` or a single wrong number fails.

If the other side can run JAX or XLA, `jax.export` from lesson 09 is simpler, as it needs no rules
of yours. To write more rules, read each one's entry in
[ONNX's list of operators](https://onnx.ai/onnx/operators/).

Next is [11 · Autodiff](11-autodiff.ipynb), where a rule for each operation gives you derivatives.
"""

# %%
jt.progress()
