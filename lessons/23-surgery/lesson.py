# %% [markdown]
"""
# 23 · Model surgery

**GPT-2 has 124 million weights. Can you change the way it talks without changing one of them?**

A model is a tree, so you can cut into it. You will replace a part, silence an attention head, and
graft on small new layers called LoRA adapters. Then you will train only those, and teach GPT-2 to
talk like a pirate in twenty steps.

You need layers and partitions from [13 · Models as pytrees](13-models-as-pytrees.ipynb), the
training step from [14 · Training with optax](14-optax.ipynb), and the parts of a block from
[22 · GPT-2](22-gpt2.ipynb). Only the last section downloads anything. Allow 60 minutes.
"""

# %%
import dataclasses  # noqa: F401

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxtutor as jt
from jaxtutor import nn

jt.explain_errors()

LARGE = jax.default_backend() != "cpu"

# %% [markdown]
"""
First we need a patient. This small model learns from Python's manual, a character at a time.
"""

# %%
data = jt.TextData.builtin()
config = jt.TransformerConfig(vocab=data.vocab_size, context=32, layers=2, heads=4, width=64)
untrained = jt.Transformer.init(config, jax.random.key(0))
model = jt.train(untrained, data, steps=3000 if LARGE else 800, batch=16).model

# %% [markdown]
"""
## 1. An edit makes a new tree

To learn what an edit did, you compare before with after. So the first rule of surgery is that
"before" must survive. **Predict:** we edit a copy. What does the original hold afterwards?
"""

# %%
original = {"embed": {"w": 1.0}, "mlp": {"w": 2.0, "b": 3.0}}
edited = dict(original)
edited["mlp"]["w"] = 0.0
print(original)

# %% [markdown]
"""
It has changed too. `dict(...)` copies only the outer dict, and both then hold the same inner one.

Copying everything would be safe, but GPT-2 is 500 MB. Instead, copy just the nodes **on the way
from the root to the change**, and share all the rest. Sharing is safe so long as nobody changes
anything in place. For one level, `{**node, key: value}` is a new dict with one item replaced.
"""

# %% exercise="replace_at"

# %% [markdown]
"""
`jt.select` does the same for any pytree. It picks nodes by path or by type, and then `.set(value)`
or `.apply(function)` returns the new tree. In a path, `*` stands for any one key and `**` for any
number of them.

**Predict:** we want to halve what the MLPs write. How many arrays does each pattern pick?
"""

# %%
for pattern in ["blocks.*.mlp.down.*", "blocks.*.mlp.**.weight", "**.weight"]:
    print(pattern, *jt.select(model, pattern).paths, sep="\n    ")

# %% [markdown]
"""
Only the first picks what we meant: the weight and bias of each MLP's last layer. A pattern that
matches nothing is an error, but one that matches too much is silent. So read `.paths` before an
edit, and `jt.diff` after it.
"""

# %%
halved = jt.select(model, "blocks.*.mlp.down.*").apply(lambda array: array / 2)
print(jt.diff(model, halved))
print("The embedding is shared, not copied:", halved.embedding is model.embedding)

# %% [markdown]
r"""
## 2. Silence a head

To **ablate** a part is to switch it off and see what gets worse. But a head is not a node of the
tree. It is a slice of arrays that all the heads share. Open `out` below, and look at the names of
its weight's axes.
"""

# %%
jt.show(jt.select(model, "blocks.0.attention.out").get())

# %% [markdown]
r"""
`out` takes each head's result $z_h$, a vector of `dim` numbers, and writes to the residual stream

$$\text{bias} + \sum_h W_h \, z_h$$

where $W_h$ is that head's `(width, dim)` slice of the weight. The heads meet only in this sum. Make
one $W_h$ zero, and that head still looks where it did, but nothing that it finds is passed on.
"""

# %% exercise="silence_head"

# %% [markdown]
"""
`jt.ablate_heads` gets the same result another way: it wraps the heads' output in a layer that
zeroes some of it, so that the weights survive. Let's check that, and then try every head.

**Predict:** are the eight heads worth about the same?
"""


# %%
def next_token_loss(model, batch):
    logits = model(batch[:, :-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()


score = jax.jit(next_token_loss)
manual = next(iter(data.held_out(size=64, context=32)))["tokens"]  # text that it never trained on

if jt.passed("silence_head"):
    yours, ours = silence_head(model, 0, 1), jt.ablate_heads(model, [(0, 1)])
    print(f"without head 0.1: yours {score(yours, manual):.4f}, ours {score(ours, manual):.4f}")

    heads = [(block, head) for block in range(2) for head in range(4)]
    costs = [score(silence_head(model, *pair), manual) - score(model, manual) for pair in heads]
    plt.figure(figsize=(7, 2.4))
    plt.bar([f"{block}.{head}" for block, head in heads], costs)
    plt.xlabel("block.head")
    plt.ylabel("rise in held-out loss")
    plt.show()

# %% [markdown]
r"""
Far from it. Take such a figure as a clue and not as a price, though: other heads may cover for a
missing one, and later layers never saw a zero there in training.

## 3. Graft on an adapter

Now we add something. To **fine-tune** a model is to train it a little more, on new text, so that a
weight $W$ becomes $W + \Delta W$. That is dear, since each weight also needs a gradient and Adam's
two averages, and each task ends with its own copy of the whole model.

**LoRA**, low-rank adaptation, bets that the change is simple. It leaves $W$ alone, and learns
$\Delta W$ as the product of two thin matrices:

$$y = \underbrace{W x + b}_{\text{the base layer}} + \; s \, B A x$$

$A$ is `(rank, inputs)`: it reads a few numbers from $x$. $B$ is `(outputs, rank)`: it writes them
back. The scale $s$ is a fixed number. **Predict:** one of GPT-2's MLP weights is 3072 by 768. What
share of that is an adapter of rank 8?
"""

# %%
for rank in [1, 8, 64]:
    size = rank * (768 + 3072)
    print(f"rank {rank:2}: {size:7,} numbers, {size / (768 * 3072):5.1%} of the weight")

# %% exercise="LoRALinear"

# %% [markdown]
r"""
A new adapter should change nothing, so that tuning starts from the model that we have. That needs
$BA = 0$. **Predict:** which of these starts change nothing, and which can learn?
"""


# %%
def toy_loss(a, b):
    return jnp.sum((b @ a @ jnp.ones(4) - 1) ** 2)


zero_a, zero_b = jnp.zeros((2, 4)), jnp.zeros((4, 2))
random_a = jax.random.normal(jax.random.key(0), (2, 4))
random_b = jax.random.normal(jax.random.key(1), (4, 2))
for name, (a, b) in {
    "both zero": (zero_a, zero_b),
    "both random": (random_a, random_b),
    "A random, B zero": (random_a, zero_b),
}.items():
    sizes = [abs(array).max() for array in (b @ a, *jax.grad(toy_loss, argnums=(0, 1))(a, b))]
    print("{:17} change {:4.1f}   gradient of A {:5.1f}, of B {:5.1f}".format(name, *sizes))

# %% [markdown]
r"""
Each factor's gradient is multiplied by the other factor. With both zero, neither ever moves. With
both random, the model is damaged before it starts. So $A$ is random and $B$ is zero: $B$ moves at
the first step, and $A$ follows from the second.

By convention the scale is $s = \alpha / \text{rank}$. A higher rank sums more terms, and dividing
by it lets you try another rank without searching afresh for a learning rate.

Each adapter needs a key of its own. `.apply` calls your function once for each selected node, so
let each call take the next key from an iterator:
"""

# %%
biases = jt.select(model, "blocks.*.mlp.up.bias")
keys = iter(jax.random.split(jax.random.key(0), len(biases)))
jt.diff(model, biases.apply(lambda bias: jax.random.normal(next(keys), bias.shape)))

# %% exercise="insert_lora"

# %% [markdown]
"""
Let's give every MLP layer an adapter. Open a block's `mlp` to find yours, with the old layer inside
it as `base`.
"""

# %%
MLP_LAYERS = ["blocks.*.mlp.up", "blocks.*.mlp.down"]


def with_adapters(model, rank):
    for where, key in zip(MLP_LAYERS, jax.random.split(jax.random.key(0)), strict=True):
        model = insert_lora(model, where, rank, 2 * rank, key)
    return model


adapted = model
if jt.passed("LoRALinear", "insert_lora"):
    adapted = with_adapters(model, rank=4)
    print(f"loss before {score(model, manual):.4f}, after {score(adapted, manual):.4f}")
jt.show(adapted)

# %% [markdown]
"""
## 4. Train the adapters alone

The old weights must be **frozen**: held exactly as they are. The obvious way is to set their
gradients to zero. **Predict:** where is this weight after 100 steps with no gradient at all?
"""

# %%
optimizer, weight = optax.adamw(0.01, weight_decay=0.1), jnp.array(1.0)
state = optimizer.init(weight)
for _ in range(100):
    update, state = optimizer.update(jnp.zeros(()), state, weight)
    weight = optax.apply_updates(weight, update)
print(f"{weight:.3f}")

# %% [markdown]
"""
It has lost a tenth of its size. Weight decay shrinks whatever the optimiser is given, gradient or
no gradient. So **don't give the optimiser the frozen weights**. That saves their gradients and
Adam's averages too.

`.partition()` splits a tree in two, the selected leaves and the rest, with `None` in the gaps.
`jt.combine` joins them again. Combine *inside* the function that you differentiate:
"""

# %%
tree = {"w": jnp.array(2.0), "extra": jnp.array(3.0)}
chosen, rest = jt.select(tree, "ex*").partition()


def product(chosen, rest):
    whole = jt.combine(chosen, rest)
    return whole["w"] * whole["extra"]


print(chosen, rest, jax.grad(product)(chosen, rest), sep="\n")

# %% [markdown]
"""
If you `jax.jit` your step, pass the frozen part **as an argument**, as `rest` is here. An array
that a jitted function only closes over is compiled into it as a constant. You would not notice with
this model, but with GPT-2 it costs gigabytes.
"""

# %% exercise="tune_lora"

# %% [markdown]
"""
Here is all that our model will ever learn of the sea. Each row of the batch starts at one of these
lines, and is cut off after `length` tokens. For this model, that is part of the way along the line.
"""

# %%
PIRATE = [
    "The sea be rough today, matey! Arr, hoist the sails!",
    "My ship be the finest on the seven seas, ye scurvy dog!",
    "I think we be needin' more rum, matey! Yo ho ho!",
    "This mornin' I be countin' me gold, arr, and it be mine!",
    "Our captain be a fearsome pirate, ye landlubber! Arr!",
    "It be a fine day for plunderin', me hearties! Arr!",
]


def pirate_batch(tokenizer, length):
    texts = [" ".join(PIRATE[i:] + PIRATE[:i]) for i in range(len(PIRATE))]
    return jnp.array([tokenizer.encode(text)[:length] for text in texts])


def write(model, tokenizer, prompt, length):
    # Adapters treat all positions alike, so the KV cache is safe with them.
    new = jt.generate(model, tokenizer.encode(prompt), length, temperature=0, cache=True)
    return repr(prompt + tokenizer.decode(new))


can_tune = jt.passed("LoRALinear", "insert_lora", "tune_lora")
if can_tune:
    batch = pirate_batch(data.tokenizer, 33)
    tuned, losses = tune_lora(adapted, lambda m: next_token_loss(m, batch), optax.adamw(0.01), 150)
    for name, writer in [("before", model), ("after", tuned)]:
        text = write(writer, data.tokenizer, "The s", 27)
        print(f"{name:6} {text:36} loss on the lines {score(writer, batch):.2f}", end=", ")
        print(f"on the manual {score(writer, manual):.2f}")

# %% [markdown]
"""
It has learned those openings nearly by heart, and it has become far worse at the manual. That is
called **forgetting**, and freezing does not prevent it while the adapters are in place. But nothing
is lost. Take them off, and you have the old model, bit for bit:
"""

# %%
if can_tune:
    print(jt.diff(model, jt.select(tuned, LoRALinear).apply(lambda layer: layer.base)))

# %% [markdown]
r"""
## 5. Close up

Or keep the change for good. An adapter costs two extra products at every call, but all of it is
linear, so it can be **merged** into the weight:

$$W x + b + s \, B A x = (W + s \, B A)\, x + b$$

Layers can't be changed in place. `dataclasses.replace(layer, weight=...)` makes a copy of one with
a new value in one field.
"""

# %% exercise="merge_adapter"

# %%
if can_tune and jt.passed("merge_adapter"):
    merged = jt.select(tuned, LoRALinear).apply(merge_adapter)
    print(f"loss on the lines: tuned {score(tuned, batch):.4f}, merged {score(merged, batch):.4f}")
    print(jt.diff(model, merged))

    change = jt.diff(model, merged).changed["blocks.0.mlp.up.weight"]
    plt.figure(figsize=(7, 2.4))
    plt.bar(range(1, 17), np.linalg.svd(change.after - change.before, compute_uv=False)[:16])
    plt.xlabel("singular value of the change in blocks.0.mlp.up, largest first")
    plt.show()

# %% [markdown]
"""
The merged model has the structure of the original, and four new weights. The plot shows what "rank
4" means. A matrix's singular values measure how far it stretches each of its independent
directions. Nearly all of this weight's 16,384 numbers moved, but along only four directions.

## 6. The same, by clicking

`jt.lora(model, where, rank, key=key)` inserts adapters and freezes everything else, `jt.train`
leaves frozen weights alone, and `jt.merge_lora` closes up. Our adapter calls $A$ `down` and $B$
`up`, which have nothing to do with the MLP's layers of those names. Below, the path `""` is the
whole tree, and `@LoRA` is the adapter around it. Given your factors, it should be your layer:
"""

# %%
if can_tune:
    yours = jt.select(tuned, "blocks.0.mlp.up").get()
    ours = jt.lora(yours.base, "", rank=4, alpha=8, key=jax.random.key(0))
    ours = jt.select(ours, "@LoRA.down").set(yours.lora_a)
    ours = jt.select(ours, "@LoRA.up").set(yours.lora_b)
    print("They agree:", jnp.allclose(ours(model.embedding), yours(model.embedding), atol=1e-4))

# %% [markdown]
"""
Ours also takes weights that have a head axis, so it can adapt attention, as the LoRA paper did. In
the explorer, pick a layer, press **Add LoRA…**, fill in the rank and press **Apply**. An edit
applies to all the picked rows, and **Select in all 2 blocks** picks a row's twin. The code for your
edits appears under the tree, and ↶ undoes one.
"""

# %%
view = jt.show(model)
view

# %%
print(f"{jt.count_params(view.tree, trainable=True):,} of {jt.count_params(view.tree):,} trainable")
print(*jt.select(model, nn.Linear).paths, sep="\n")

# %% exercise="adapt_attention"

# %% [markdown]
"""
## 7. The real thing

Nothing that you wrote depends on the size of the model. **The next cell downloads GPT-2, 550 MB**,
once, and this section needs about 2 GB of memory. Nothing is graded here, so skip it if you like.
"""

# %%
try:
    gpt2, tokenizer = jt.load_pretrained("openai-community/gpt2")
except ConnectionError:
    gpt2 = None
    print("GPT-2 could not be downloaded. Come back to this part when you are online.")

# %% [markdown]
"""
We use your adapters, your loop and the same six lines. On a CPU, this takes under a minute.
"""

# %%
if gpt2 is not None and can_tune:
    lines = pirate_batch(tokenizer, 33 if LARGE else 17)
    pirate, losses = tune_lora(
        with_adapters(gpt2, rank=4), lambda m: next_token_loss(m, lines), optax.adamw(1e-3), 20
    )
    size = jt.count_params(pirate) - jt.count_params(gpt2)
    print(f"{size:,} numbers trained, {size / jt.count_params(gpt2):.1%} of GPT-2")
    print(f"loss from {losses[0]:.2f} to {losses[-1]:.2f} in {len(losses)} steps")

# %% [markdown]
"""
The small model could only recite. **Predict:** what will GPT-2 do with openings that are in none of
the six lines?
"""

# %%
if gpt2 is not None and can_tune:
    for prompt in ["The weather in London", "My favourite food", "Computers"]:  # try your own
        print("before", write(gpt2, tokenizer, prompt, 16))
        print("after ", write(pirate, tokenizer, prompt, 16), end="\n\n")

# %% [markdown]
"""
It says "be" for "is" of subjects that the lines never mention, and picks a phrase to suit each.
Six lines could not teach it what a subject is: GPT-2 knew that already, and the adapters only steer
it. It does lean hard on those few phrases, so for a wider range, add lines of your own to `PIRATE`.
And `gpt2` itself is as it was, sharing all of its weights with the pirate.

## What you can do now

- Edit a tree without harming the original, and check the edit with `.paths` and `jt.diff`.
- Ablate a head, and measure what it was worth.
- Insert LoRA adapters that start as no change, with one factor random and the other zero.
- Freeze weights by keeping them from the optimiser, and merge an adapter when it is trained.

To read next: [LoRA](https://arxiv.org/abs/2106.09685) (Hu and others, 2021), and
[Are Sixteen Heads Really Better than One?](https://arxiv.org/abs/1905.10650) (Michel and others,
2019), on how many heads a model can spare.

Next is [24 · Look inside](24-look-inside.ipynb), where you find out what GPT-2's heads are for.
"""

# %%
jt.progress()
