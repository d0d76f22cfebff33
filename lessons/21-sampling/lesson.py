# %% [markdown]
"""
# 21 · Sampling and the KV cache

**A model gives 96 scores for the next character. How do they become text, and why doesn't each new
token mean reading the whole text again?**

You will choose tokens with temperature, top-k and top-p, give a transformer a memory so that it
reads each token once, and compile the whole loop. Your generator will then match `jt.generate`.

You need [02 · Random keys](02-random-keys.ipynb), [05 · jit](05-jit.ipynb),
[18 · Attention](18-attention.ipynb) and [19 · Build a transformer](19-transformer.ipynb). We start
by training a small model, as in [20 · Train a transformer](20-training.ipynb), which takes up to a
minute. Allow 60 minutes.
"""

# %%
import functools

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxtutor as jt

jt.explain_errors()

LARGE = jax.default_backend() != "cpu"
STEPS, BATCH, WIDTH = (3000, 64, 128) if LARGE else (800, 8, 64)

# %%
data = jt.TextData.builtin()
encode, decode = data.tokenizer.encode, data.tokenizer.decode
config = jt.TransformerConfig(data.vocab_size, context=64, layers=2, heads=4, width=WIDTH)
model = jt.Transformer.init(config, jax.random.key(0))
model = jt.train(model, data, STEPS, BATCH, learning_rate=5e-3).model

# %% [markdown]
"""
## 1. One token at a time

To write, run the model on the text so far, choose a token from the logits at the **last** position,
append it, and repeat. A text that grows would compile anew at each length, so we keep it in a
buffer of a fixed size. The causal mask hides the part that is still blank.

A rule for choosing is a function of the logits and a key. The **greedy** rule takes the likeliest
token. `jax.random.categorical` draws one from the softmax of the logits.

**Predict:** which of the two will write the more natural text?
"""

# %%
forward = jax.jit(lambda model, tokens: model(tokens))
prompt = encode("The value of ")


def write(choose, seed=0):
    tokens = np.zeros(64, np.int32)
    tokens[: len(prompt)] = prompt
    for at in range(len(prompt), 64):
        logits = forward(model, tokens)[at - 1]
        tokens[at] = choose(logits, jax.random.fold_in(jax.random.key(seed), at))
    return decode(tokens)


def greedy(logits, key):
    return jnp.argmax(logits)


print("greedy", repr(write(greedy)))
for seed in range(3):
    print("drawn ", repr(write(lambda logits, key: jax.random.categorical(key, logits), seed)))

# %% [markdown]
r"""
Neither is good. Greedy text goes round in circles, since the commonest words win again and again.
Drawn text is varied, but now and then it picks a character that the model thought unlikely, and
must carry on from there. Useful rules lie between the two.

## 2. Temperature

Divide the logits $z$ by a **temperature** $T$ before the softmax:

$$p_i = \frac{e^{z_i / T}}{\sum_j e^{z_j / T}}$$

**Predict:** does $T = 0.5$ make the likeliest token more likely or less? Can it change the order?
"""

# %%
logits = forward(model, np.pad(np.int32(prompt), (0, 64 - len(prompt))))[len(prompt) - 1]
likeliest = np.argsort(-logits)[:12]


def plot_chances(chances):
    """Draws {title: probabilities} for the twelve likeliest characters after the prompt."""
    _, axes = plt.subplots(1, len(chances), figsize=(3.3 * len(chances), 2.4), sharey=True)
    for ax, (title, probs) in zip(axes, chances.items(), strict=True):
        ax.bar(range(12), probs[likeliest])
        ax.set_xticks(range(12), [repr(decode([token]))[1:-1] for token in likeliest])
        ax.set_title(title)
    axes[0].set_ylabel("probability")
    plt.show()


plot_chances({f"T = {heat}": jax.nn.softmax(logits / heat) for heat in (0.5, 1, 2)})

# %% [markdown]
"""
More likely, and the order never changes. A low temperature widens the gaps between the logits, and
as it nears 0 the draw becomes greedy. A high one closes them, toward an even guess.

So temperature is only a scale on the logits, and could be built into the weights. The model ends in
a LayerNorm, whose output is multiplied by the `embedding` table to give the logits. Recall that a
LayerNorm's output is `normalised * scale + bias`, and that the same table also embeds the input.
"""

# %%
print(jt.select(model, "embedding").paths + jt.select(model, "norm").parameters().paths)
view = jt.show(model, "The value of ", tokenizer=data.tokenizer)
view

# %% exercise="cool_model"

# %% [markdown]
"""
## 3. Cut off the tail

Each unlikely token is harmless alone, but there are many of them. **Predict:** in 50 draws like
this one, how often would we get a character from outside the likeliest twelve?
"""

# %%
probs = jax.nn.softmax(logits)
print(f"about {50 * (1 - probs[likeliest].sum()):.0f} times")

# %% [markdown]
"""
**Top-k** sampling keeps the `k` likeliest tokens and gives the rest no chance at all. As with the
causal mask, a logit of `-jnp.inf` becomes a probability of 0, and the softmax shares the whole
among those that remain. `jax.lax.top_k` returns the largest values in falling order, and their
indices:
"""

# %%
jax.lax.top_k(jnp.array([0.5, 3.0, -1.0, 2.0]), 2)

# %% exercise="top_k_probs"

# %% [markdown]
"""
But which `k`? **Predict:** where does it take more characters to cover 90% of the probability: at
the start of a word, or near its end?
"""

# %%
text = "the function of the object"
chances = jax.nn.softmax(forward(model, np.pad(np.int32(encode(text)), (0, 64 - len(text)))))
running = np.cumsum(-np.sort(-chances[: len(text) - 1]), axis=-1)

plt.figure(figsize=(8, 2.4))
plt.bar(range(len(running)), (running < 0.9).sum(axis=-1) + 1)
plt.xticks(range(len(running)), list(text[1:]))
plt.xlabel("the character to be predicted")
plt.ylabel("choices that cover 90%")
plt.show()

# %% [markdown]
"""
A word can start in many ways, but may have only one or two ways to go on. No one `k` suits both.
**Top-p**, or nucleus, sampling keeps the fewest likeliest tokens that together hold at least `p`.
With `p = 0.8`:

| probability, sorted | 0.5 | 0.2 | 0.15 | 0.1 | 0.05 |
|---|---|---|---|---|---|
| running total | 0.5 | 0.7 | 0.85 | 0.95 | 1 |
| kept | yes | yes | yes | no | no |

The token that crosses `p` is kept, so there is always at least one. `jnp.cumsum` gives the running
total. Sorting loses track of which token is which, so you will need a way back:
"""

# %%
x = jnp.array([20, 40, 10, 30])
order = jnp.argsort(x, descending=True)  # where each sorted value came from
print("order ", order)
print("sorted", x[order])
print("back  ", jnp.zeros_like(x).at[order].set(x[order]))

# %% exercise="top_p_probs"

# %% [markdown]
"""
The rules combine: temperature, then top-k, then top-p, then a draw. `categorical` takes logits, so
we give it the logarithm of the probabilities. Let's hold yours against 1,000 draws by
`jt.generate`.
"""

# %%
if jt.passed("top_k_probs", "top_p_probs"):

    @jax.jit
    def careful(logits, key):
        return jax.random.categorical(key, jnp.log(top_p_probs(top_k_probs(logits, 0.8, 10), 0.9)))

    drawn = jt.generate(model, [prompt] * 1000, 1, temperature=0.8, top_k=10, top_p=0.9)
    plot_chances(
        {
            "the model's own": probs,
            "yours": top_p_probs(top_k_probs(logits, 0.8, 10), 0.9),
            "jt.generate's draws": np.bincount(np.ravel(drawn), minlength=96) / 1000,
        }
    )
    for seed in range(3):
        print(repr(write(careful, seed)))

# %% [markdown]
"""
## 4. Read each token once

`write` computes every position for each new token, and uses just one. How much of that work is
new? Let's capture the last block's attention keys for two texts that differ from position 10 on.

**Predict:** will the keys of the first ten positions differ?
"""

# %%
path = "blocks.1.attention.keys"
keys_of = jax.jit(lambda tokens: jt.capture(model, path)(tokens)[1][path])  # [seq, head, dim]
one, other = (keys_of(jnp.array(encode(text))) for text in ["The value of it", "The value is 42"])

plt.figure(figsize=(7, 2.4))
plt.imshow(np.abs(one - other).reshape(15, -1), cmap="Blues", aspect="auto")
plt.colorbar(label="difference")
plt.xlabel("feature of the key")
plt.ylabel("position")
plt.yticks(range(0, 15, 2))
plt.show()

# %% [markdown]
"""
Not at all. A position never sees later ones, so once its key and value are computed they never
change. They are also all that a later position ever reads from it, since the norms and the MLP
treat each position alone. So we store them, in a **KV cache**, and run only the newest token.

Under `jit` an array can't grow. So the cache has a **slot** for every position from the start, and
we fill one at each step. Here two of five slots are filled, with scores of 1 and -1.

**Predict:** the empty slots hold keys of zero. Do they get any attention?
"""

# %%
stored = jnp.zeros((5, 2)).at[:2].set(jnp.array([[1.0, 0], [-1, 0]]))
print(*(f"{weight:.2f}" for weight in jax.nn.softmax(stored @ jnp.array([1.0, 0]))))

# %% [markdown]
"""
About half of it, because a zero key gives an ordinary score of 0. They must be masked. Slicing them
off with `keys[: position + 1]` won't do: under `jit` the position is a traced value, and a shape
can't depend on one. Indexing with it is fine, as in `.at[position]`, and so is comparing it with
`jnp.arange(slots)`.
"""

# %% exercise="cached_attention"

# %% [markdown]
"""
Now the whole model, for one token. Each block has keys and values of its own, so the cache is a
list with a pair for each. You can call the model's parts yourself, on a single vector `x`:

| part | what it does |
|---|---|
| `model.embedding` | the token table, `(vocab, width)`, used at both ends |
| `model.embed.position_table` | a row for each position, `(context, width)` |
| `for block in model.blocks` | the blocks, in order |
| `block.attention.norm(x)` | the LayerNorm before attention |
| `block.attention.qkv(x)` | `(width,)` to `(3, head, dim)`: the query, key and value |
| `block.attention.out(y)` | `(head, dim)` to `(width,)`: what attention adds to the stream |
| `block.mlp(x)` | the whole second half, **with** its norm and its residual sum |
| `model.norm(x)` | the last LayerNorm |
"""

# %%
blank = jnp.zeros((config.context, config.heads, WIDTH // config.heads))  # [slot, head, dim]
empty_cache = [(blank, blank) for _ in model.blocks]

q, k, v = model.blocks[0].attention.qkv(jnp.ones(WIDTH))
print("one token's key:", k.shape, "  a block's keys:", blank.shape)

# %% exercise="cached_step"

# %% [markdown]
"""
A cache is only a shortcut, so it must change nothing but the rounding and the amount of work.
"""

# %%
if jt.passed("cached_attention", "cached_step"):
    tokens, cache, rows = np.int32(data.validation[:64]), empty_cache, []
    step = jax.jit(functools.partial(cached_step, model))
    for position, token in enumerate(tokens):
        cache, row = step(cache, token, position)
        rows.append(row)
    gap = np.abs(np.stack(rows) - np.asarray(forward(model, tokens))).max()
    print(f"largest difference from the full pass: {gap:.0e}")

    with jax.default_device(jax.devices("cpu")[0]):  # a GPU's count may leave out matrix products
        full = forward.lower(model, tokens).compile().cost_analysis()["flops"]
        single = step.lower(cache, token, position).compile().cost_analysis()["flops"]
    print(f"operations for one new token: {full:,.0f} without the cache, {single:,.0f} with it")

# %% [markdown]
"""
The saving is roughly the length of the text, and the price is memory. GPT-2 stores 2 vectors of 768
floats in each of 12 blocks for each of 1,024 positions: 75 MB for every text that it is writing.

## 5. Compile the loop

A Python loop returns to Python for each token, and under `jit` it would be unrolled into one copy
of the model for each. `jax.lax.scan`, from [lesson 07](07-control-flow.ipynb), is a loop that
compiles its body once. It does this:

```python
def scan(body, carry, xs):
    ys = []
    for x in xs:
        carry, y = body(carry, x)
        ys.append(y)
    return carry, jnp.stack(ys)
```

The **carry** is any pytree whose shapes and dtypes stay the same, which is why our cache has a
fixed size. `xs` may be a tuple of arrays, and then `x` is a tuple with one row of each.

**Predict:** what are the last carry and the outputs here?
"""


# %%
def body(total, x):
    price, amount = x
    return total + price * amount, total


jax.lax.scan(body, 0, (jnp.array([1, 10, 100]), jnp.array([3, 2, 1])))

# %% [markdown]
"""
The carry ends at 123, and each output is the total *before* its step, since that is what `body`
returns. Generation has two phases, and each can be a scan. **Prefill** reads the prompt into the
cache. **Decoding** then feeds the model its own choices. For the prompt `a b c`:

| position | 0 | 1 | 2 | 3 | 4 |
|---|---|---|---|---|---|
| token read | `a` | `b` | `c` | first new | second new |
| its logits choose | nothing | nothing | first new | second new | third new |

Every choice needs a key of its own. `jax.random.split(key, count)` is an array of keys, and a scan
can run along it.
"""

# %% exercise="scan_generate"

# %% [markdown]
"""
Greedy decoding has no randomness, so three ways of doing it should write the same text.
"""

# %%
if jt.passed("cached_attention", "cached_step", "scan_generate"):

    @functools.partial(jax.jit, static_argnames="choose")
    def generate(model, choose, key):
        step = functools.partial(cached_step, model)
        return scan_generate(step, choose, empty_cache, jnp.array(prompt), 64 - len(prompt), key)

    ours = jt.generate(model, prompt, 64 - len(prompt), temperature=0)
    print("no cache   ", repr(write(greedy)[len(prompt) :]))
    print("yours      ", repr(decode(generate(model, greedy, jax.random.key(0)))))
    print("jt.generate", repr(decode(ours)))

# %% [markdown]
"""
Your generator is a pure function of its key, so `jax.vmap` makes it write several texts at once.
"""

# %%
if jt.passed("top_k_probs", "top_p_probs", "cached_attention", "cached_step", "scan_generate"):
    seeds = jax.random.split(jax.random.key(0), 4)
    for row in jax.vmap(lambda key: generate(model, careful, key))(seeds):
        print(repr(decode(prompt) + decode(row)))

# %% [markdown]
"""
`jt.generate` works in the same way, but reads the whole prompt in one pass, takes prompts of
unequal lengths, and can end at a `stop` token. `jt.stream` gives the text as it is made.

Our model has only 64 positions. With `slide=True` it forgets the oldest tokens. Every token then
moves to a new position, so its keys change, and the cache is of no more use.
"""

# %%
pieces = jt.stream(model, data.tokenizer, "The value of ", 200, 0.8, top_p=0.9, slide=True)
print("The value of ", *pieces, sep="")

# %% [markdown]
"""
## What you can do now

You can turn a transformer into a compiled text generator, and test it against the slow way.

- Temperature divides the logits. Top-k and top-p cut off the tail, by count and by probability.
- Keys and values never change once computed, so a cache lets the model read each token once.
- A cache has a fixed size: write at the token's position, and mask the slots after it.
- The last logits of the prompt choose the first new token, and each choice gets its own key.

To read next: [The Curious Case of Neural Text Degeneration](https://arxiv.org/abs/1904.09751)
(Holtzman and others, 2019), the source of top-p, and
[Fast Transformer Decoding](https://arxiv.org/abs/1911.02150) (Shazeer, 2019), which shrinks the
cache by letting heads share their keys and values.

Next, [22 · GPT-2](22-gpt2.ipynb) loads a model that has far more to say.
"""

# %%
jt.progress()
