# %% [markdown]
"""
# 22 · GPT-2

**GPT-2 is published as a file of 160 named arrays. Can you make it talk, with no code but your
own?**

You will read that file, run the model in plain JAX, and load it into a `jt.Transformer`. That job
is called **porting**. Its mistakes seldom raise an error, so you will also learn how to prove that
a port is right, and how to find the fault when it is not.

You need heads from [18 · Attention](18-attention.ipynb), blocks from
[19 · Build a transformer](19-transformer.ipynb), and paths from
[13 · Models as pytrees](13-models-as-pytrees.ipynb). Only the last section downloads anything.
Allow 60 minutes.
"""

# %%
import dataclasses
import json
import tempfile
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

import jaxtutor as jt

jt.explain_errors()

# %% [markdown]
"""
## 1. A checkpoint is a dict

A **checkpoint** is a folder. Its `config.json` gives the sizes, and its `model.safetensors` maps
names to arrays, which it calls **tensors**. It holds no code: what to do with the arrays is for you
to know.

We will practise on a miniature, with GPT-2's names and its twelve blocks, but random numbers and a
width of 16 in place of 768. These are the layers in each block:

| name | what it is | shape of its `weight` |
|---|---|---|
| `ln_1`, `ln_2` | the norms before attention and before the MLP | `(width,)`, the scale |
| `attn.c_attn` | makes the queries, keys and values, all at once | `(width, 3 * width)` |
| `attn.c_proj` | mixes the heads' results | `(width, width)` |
| `mlp.c_fc` | the MLP's first layer | `(width, 4 * width)` |
| `mlp.c_proj` | its second | `(4 * width, width)` |

Each also has a `bias`. Outside the blocks are the token table `wte`, the position table `wpe`, and
the final norm `ln_f`.
"""

# %%
config = {"model_type": "gpt2", "vocab_size": 40, "n_positions": 24, "n_layer": 12, "n_head": 2}
config |= {"n_embd": 16, "layer_norm_epsilon": 1e-5, "activation_function": "gelu_new"}
block = {"ln_1": (16,), "attn.c_attn": (16, 48), "attn.c_proj": (16, 16)}
block |= {"ln_2": (16,), "mlp.c_fc": (16, 64), "mlp.c_proj": (64, 16)}
layers = {f"h.{i}.{name}": shape for i in range(12) for name, shape in block.items()}

rng = np.random.default_rng(0)
made = {"wte.weight": rng.normal(0, 0.1, (40, 16)), "wpe.weight": rng.normal(0, 0.1, (24, 16))}
for name, shape in (layers | {"ln_f": (16,)}).items():
    made[f"{name}.weight"] = rng.normal(1 if "ln_" in name else 0, 0.15, shape)
    made[f"{name}.bias"] = rng.normal(0, 0.05, shape[-1])
made |= {f"h.{i}.attn.bias": np.tri(24)[None, None] for i in range(12)}
made["lm_head.weight"] = made["wte.weight"]

scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
save_file({name: np.float32(array) for name, array in made.items()}, folder / "model.safetensors")
(folder / "config.json").write_text(json.dumps(config))

tensors = load_file(folder / "model.safetensors")
jt.show(tensors)

# %% [markdown]
"""
That is a flat dict of NumPy arrays: type `h.0.` in the search box to see one block's. The dots in
the names are only characters. A safetensors file is nothing but a table of names and shapes
followed by raw numbers, so opening one runs no code, which is not true of a pickle.

## 2. Not every tensor is a parameter

Two kinds of name were not in our list. **Predict:** `h.0.attn.bias` has the shape
`(1, 1, 24, 24)`. What sort of bias has a row and a column for each position?
"""

# %%
print(tensors["h.0.attn.bias"][0, 0, :4, :4])
print("lm_head equals wte:", np.array_equal(tensors["lm_head.weight"], tensors["wte.weight"]))

# %% [markdown]
"""
No sort: it is the causal mask, saved along with the weights. We can make that ourselves.

And `lm_head.weight`, which turns the last vectors into logits, is the token table again. GPT-2
**ties** the two: a token's logit is the dot product of the final vector with that token's own
embedding. Some checkpoints store the table under both names, and some, like GPT-2's own, only once.

Keeping both looks harmless. **Predict:** below, two names refer to the very same array. Are they
still equal after a step of training?
"""


# %%
def toy_loss(params):
    logits = params["wte"][3] @ params["head"].T  # read token 3, and score every token
    return -jax.nn.log_softmax(logits)[5]  # token 5 comes next


table = jnp.asarray(tensors["wte.weight"])
both = {"wte": table, "head": table}
stepped = jax.tree.map(lambda w, slope: w - 0.1 * slope, both, jax.grad(toy_loss)(both))
print(f"largest difference: {abs(stepped['wte'] - stepped['head']).max():.3f}")

# %% [markdown]
"""
They have drifted apart. JAX sees a tree of values and takes no notice of which are the same Python
object, so two leaves are two parameters, each with its own gradient. To tie a weight, **store it
once and use it twice**. Its gradient is then the sum over both uses.
"""

# %% exercise="checkpoint_params"

# %% [markdown]
"""
## 3. From names to blocks

To run the blocks in turn, we want a list with a small dict for each. A file promises no order, so
the order has to come from the names. **Predict:** sorted by name, which block is third?
"""

# %%
names = [name for name in tensors if name.endswith("ln_1.weight")]
print("sorted:     ", sorted(names)[:4])
print("starts h.1: ", sorted(name for name in names if name.startswith("h.1")))
print("taken apart:", max(names, key=len).split(".", 2))  # at the first two dots only

# %% [markdown]
"""
Text sorts letter by letter, so block 10 comes before block 2, and `h.1` is also how `h.11` begins.
All blocks have the same shapes, so either slip gives a model that runs and writes nonsense. Neither
would show in a test model with two blocks, which is why ours has twelve.
"""

# %% exercise="checkpoint_blocks"

# %% [markdown]
"""
## 4. Three projections in one

Queries, keys and values are all linear functions of the same input. GPT-2 sets their three matrices
side by side, since one large product is faster than three small ones. That is a **fused** weight.

Each position then gets `3 * width` numbers, and nothing in the file says which is which. Here are
two layouts in real use, for 2 heads of `dim` 2. The digit is the head:
"""

# %%
print("GPT-2:   ", *(f"{part}{head}" for part in "qkv" for head in range(2) for _ in range(2)))
print("GPT-NeoX:", *(f"{part}{head}" for head in range(2) for part in "qkv" for _ in range(2)))

# %% [markdown]
"""
When `reshape` splits one axis into several, the first new axis is the one that changes most slowly
as you read along the line, and the last changes fastest. So GPT-NeoX's layout has the axes
`(head, part, dim)`, where the part is q, k or v. GPT-2's is for you to read off.
"""

# %% exercise="split_fused_qkv"

# %% [markdown]
r"""
## 5. Run it

The rest is the transformer that you have already built. With $E$ for `wte` and $P$ for `wpe`:

$$x = E[\text{tokens}] + P[0, 1, 2, \ldots]$$

$$\text{in each block:} \quad x \leftarrow x + \operatorname{attn}(\operatorname{ln_1}(x)), \qquad
x \leftarrow x + \operatorname{mlp}(\operatorname{ln_2}(x))$$

$$\text{logits} = \operatorname{ln_f}(x)\, E^\top$$

- Every linear layer is `x @ weight + bias`, since GPT-2 stores a weight as `(inputs, outputs)`.
- `attn` is `c_attn`, the split, causal attention in each head, the heads side by side again, and
  then `c_proj`.
- `mlp` is `c_fc`, GELU, and then `c_proj`.

Two details are only in the config. One is each norm's `eps`, `"layer_norm_epsilon"`. The other is
`"gelu_new"`. The exact GELU is $x\,\Phi(x)$, where $\Phi$ is the normal distribution function, but
GPT-2 was trained with an approximation of it that uses $\tanh$. **Predict:** could you tell the two
apart on a plot?
"""

# %%
xs = jnp.linspace(-4, 4, 200)
with_tanh, exact = jax.nn.gelu(xs, approximate=True), jax.nn.gelu(xs, approximate=False)
_, (left, right) = plt.subplots(1, 2, figsize=(8, 2.6), layout="constrained")
left.plot(xs, exact, label="exact")
left.plot(xs, with_tanh, "--", label="with tanh")
left.set(title="GELU", xlabel="x")
left.legend()
right.plot(xs, with_tanh - exact, color="tab:red")
right.set(title="their difference", xlabel="x")
plt.show()

# %% [markdown]
"""
Only by subtracting: they differ by 0.0005 at most. A model with the wrong one still writes well,
so reading its text proves nothing. But float32 rounding is about a thousand times smaller than
that, so **comparing logits** with a trusted implementation does find it.
"""

# %% exercise="gpt2_logits"

# %% [markdown]
"""
`jt.load_pretrained` reads such a folder too, and is itself tested against Hugging Face's
`transformers`. It will be our trusted implementation. Accelerators round matrix products coarsely
by default, so we ask for full precision before we compare anything.
"""

# %%
jax.config.update("jax_default_matmul_precision", "highest")
with warnings.catch_warnings(action="ignore"):  # it would warn that the miniature has no tokenizer
    trusted, _ = jt.load_pretrained(folder)
tokens = jnp.array([3, 1, 4, 1, 5, 9, 2])

if jt.passed("checkpoint_params", "gpt2_logits"):
    params, count = checkpoint_params(tensors)
    logits = gpt2_logits(jax.tree.map(jnp.asarray, params), tokens, config)
    print(f"parameters: yours {count:,}, ours {jt.count_params(trusted):,}")
    print(f"largest difference in a logit: {abs(logits - trusted(tokens)).max():.0e}")

# %% [markdown]
"""
## 6. Load it into other layers

Your function runs GPT-2. To use the explorer, the KV cache and the next two lessons' tools on it,
the same numbers must go into a `jt.Transformer`. Start from an **outline**: a model with a shape at
each leaf and no values. `jax.eval_shape` makes one without computing anything.
"""

# %%
outline = jax.eval_shape(lambda: jt.Transformer.init(trusted.config, jax.random.key(0)))
for ours, theirs in [
    ("embedding", "wte.weight"),
    ("blocks.0.attention.qkv.weight", "h.0.attn.c_attn.weight"),
    ("blocks.0.attention.qkv.bias", "h.0.attn.c_attn.bias"),
    ("blocks.0.attention.out.weight", "h.0.attn.c_proj.weight"),
    ("blocks.0.mlp.up.weight", "h.0.mlp.c_fc.weight"),
]:
    shape = jt.select(outline, ours).get().shape
    print(f"{ours:30} {shape!s:14} from {theirs:23} {tensors[theirs].shape}")

# %% [markdown]
"""
The token table fits as it is, but the linear layers differ in two ways. Ours put the **outputs
first** and the inputs last, where GPT-2 does the opposite. And ours keep heads as axes of their
own: `qkv` is `(part, head, dim, width)`, and `out` is `(width, head, dim)`.

**Predict:** both lines below turn a `(2, 3)` weight into a `(3, 2)` one. Which is still the same
layer?
"""

# %%
weight, x = jnp.array([[1, 2, 3], [4, 5, 6]]), jnp.array([1, 10])
print("GPT-2's way:", x @ weight)
print("reshaped:   ", weight.reshape(3, 2) @ x)
print("transposed: ", weight.T @ x)

# %% [markdown]
"""
Only a transpose swaps the roles of the axes. `reshape` is for splitting an axis where it stands.
And beware of letting shapes tell you what to transpose: `attn.c_proj` is square, so it fits either
way round.

One more tool. `jt.select(tree).parameters().apply(f, with_path=True)` returns the tree with
`f(path, leaf)` in place of each parameter. Here it fills one norm of the outline:
"""

# %%
leaves = jt.select(outline.norm).parameters()
filled = leaves.apply(
    lambda path, leaf: jnp.full(leaf.shape, float(path == "scale")), with_path=True
)
print(outline.norm.scale, filled.scale, sep="\n")

# %% exercise="port_gpt2"

# %% [markdown]
"""
## 7. When the logits don't match

Wrong logits say that something is wrong, but not where. So compare the residual stream after each
block. `jt.capture(model, pattern)` makes a function that returns the model's output, and a dict of
what each matching layer returned on the way.

Here are two faulty ports. One has a square weight the wrong way round. The other has all the right
weights, but its norms have an `eps` of `1e-6`, which is the default in Flax. **Predict:** how will
their curves differ?
"""

# %%
flipped = jt.select(trusted, "blocks.7.attention.out.weight").apply(
    lambda weight: weight.reshape(16, 16).T.reshape(weight.shape)
)
wrong_config = dataclasses.replace(trusted.config, eps=1e-6)
hasty = jax.eval_shape(lambda: jt.Transformer.init(wrong_config, jax.random.key(0)))
hasty = jax.tree.unflatten(jax.tree.structure(hasty), jax.tree.leaves(trusted))

_, right = jt.capture(trusted, "blocks.*")(tokens)
plt.figure(figsize=(7, 2.8))
for label, port in {"one weight transposed": flipped, "wrong eps": hasty}.items():
    _, seen = jt.capture(port, "blocks.*")(tokens)
    errors = [abs(seen[f"blocks.{i}"] - right[f"blocks.{i}"]).max() for i in range(12)]
    plt.plot(errors, "o-", label=label)
plt.yscale("symlog", linthresh=1e-6)
plt.xlabel("after block")
plt.ylabel("largest difference")
plt.legend()
plt.show()

# %% [markdown]
"""
An error spreads to everything after it, so look for the **first** place where it appears. A large
jump at one block means a wrong weight in that block. A small error that is there from the start
means a wrong setting, such as `eps` or the GELU.

Settings are not leaves, so no loader of weights will mend them. In the explorer, pick a norm such
as `blocks.0.attention.norm`, and the inspector shows its `eps` in a box. Type a new value and press
**Set**. An edit applies to all the picked rows, and **Select in all 12 blocks** picks a row's
twins. The code for your edits appears under the tree.
"""

# %%
view = jt.show(hasty)
view

# %% [markdown]
"""
`view.tree` is the model with your edits. Run the next cell after each one, until the difference is
exactly 0. It also names the first few norms that are still wrong.
"""

# %%
print(f"largest difference in a logit: {abs(view.tree(tokens) - trusted(tokens)).max():.1e}")
norms = jt.select(view.tree, "**.norm", allow_empty=True)
wrong = norms.where(lambda norm: norm.eps != 1e-5).paths
print(f"{len(wrong)} norms to go:", *wrong[:4], "..." * (len(wrong) > 4))

# %% exercise="repair_eps"

# %% [markdown]
"""
## 8. The real thing

Nothing that you wrote depends on the sizes. **The next cell downloads GPT-2, 550 MB**, once, and
this section needs about 2 GB of memory. Nothing is graded here, so skip it if you like.
"""

# %%
source = "openai-community/gpt2"
try:
    gpt2, tokenizer = jt.load_pretrained(source)
except ConnectionError:
    gpt2 = None
    print("GPT-2 could not be downloaded. Come back to this part when you are online.")

# %% [markdown]
"""
We borrow its tokenizer, and keep its model only to compare with. Your code starts again from the
downloaded files. **Predict:** the GPT-2 paper gives this model 117 million parameters. What will
you count?
"""

# %%
ready = gpt2 is not None and jt.passed("checkpoint_params", "gpt2_logits", "port_gpt2")
if ready:
    downloaded = Path(hf_hub_download(source, "config.json", local_files_only=True)).parent
    real_config = json.loads((downloaded / "config.json").read_text())
    real, count = checkpoint_params(load_file(downloaded / "model.safetensors"))
    for name in real:  # one at a time, so that memory never holds two whole copies
        real[name] = jnp.asarray(real[name])
    print(f"{count:,} parameters, {real['wte.weight'].size / count:.0%} of them in the token table")

# %% [markdown]
"""
124 million. The paper's figure was a miscount, which OpenAI later corrected.

Now let your own `gpt2_logits` write, taking the likeliest token each time. The text sits in an
array of a fixed length, so that `jax.jit` compiles once. The mask hides the zeros after its end.
"""

# %%
if ready:
    run = jax.jit(lambda params, ids: gpt2_logits(params, ids, real_config))
    prompt = tokenizer.encode("Alan Turing theorized that computers would one day become")
    ids = np.zeros(len(prompt) + 8, np.int32)
    ids[: len(prompt)] = prompt
    for position in range(len(prompt), len(ids)):
        ids[position] = np.asarray(run(real, ids))[position - 1].argmax()
    print(tokenizer.decode(ids))

    yours, ours = run(real, ids), gpt2(ids)
    print(f"Logits reach ±{abs(ours).max():.0f}, and differ by {abs(yours - ours).max():.0e}.")

# %% [markdown]
"""
That is GPT-2, with every line between the file and the text written in this notebook. The logits
agree to about six digits, which is all that float32 can promise when sums are taken in another
order. Your loader can do better than that, since it only moves numbers: `jt.diff` compares every
weight and every setting, exactly.
"""

# %%
if ready:
    mine = port_gpt2(
        real, jax.eval_shape(lambda: jt.Transformer.init(gpt2.config, jax.random.key(0)))
    )
    print(jt.diff(gpt2, mine))

    prompt = "The best thing about writing your own loader is"  # try your own
    new = jt.generate(mine, tokenizer.encode(prompt), 40, top_k=40, key=jax.random.key(0))
    print(prompt + tokenizer.decode(new))

# %% [markdown]
"""
## What you can do now

- Read a safetensors checkpoint, and tell its parameters from its masks and copies.
- Tie a weight by storing it once and using it twice.
- Order blocks by number, split a fused weight, and transpose by convention and not by shape.
- Prove a port by its logits, and find a fault at the first block that differs.

To read next: OpenAI's own [model.py](https://github.com/openai/gpt-2/blob/master/src/model.py),
where you will know every name; the [safetensors format](https://github.com/huggingface/safetensors);
and [Using the Output Embedding to Improve Language Models](https://arxiv.org/abs/1608.05859) (Press
and Wolf, 2016), on tying.

Next is [23 · Model surgery](23-surgery.ipynb), where you change what GPT-2 says.
"""

# %%
jt.progress()
