# %% [markdown]
"""
# 18 · Attention

**To continue "The keys to the cabinet ...", a model must look back past "cabinet" to "keys". How
does it know where to look?**

Attention is the only place in a transformer where one position reads from another. You will build
it in four steps: scores, a causal mask, several heads, and rotary positions. By the end you will be
able to read a head's pattern, and to run a trained model's attention with your own code.

You need softmax and broadcasting from [01 · Arrays](01-arrays.ipynb), `jax.vmap` from
[06 · vmap](06-vmap.ipynb), and next-token prediction from [17 · Tokens](17-tokens.ipynb). Use
`jax.nn.softmax` freely. Allow 60 minutes.
"""

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxtutor as jt


def plot_patterns(patterns, labels=None):
    """Draws {title: weights[query, key]}. Each row shows where one position looks."""
    _, axes = plt.subplots(1, len(patterns), figsize=(3.2 * len(patterns), 3.2), squeeze=False)
    for ax, (title, weights) in zip(axes[0], patterns.items(), strict=True):
        ax.imshow(weights, cmap="Blues", vmin=0, vmax=1)
        ax.set(title=title, xlabel="key")
        if labels:
            ax.set_xticks(range(len(labels)), labels)
            ax.set_yticks(range(len(labels)), labels)
    axes[0, 0].set_ylabel("query")
    plt.show()


jt.explain_errors()

# %% [markdown]
"""
## 1. A lookup that can be learned

A Python dict compares your **query** with each **key**, and returns the **value** of the one that
matches. Attention does the same with vectors, and lets a match be a matter of degree:

1. Score each key by its dot product with the query.
2. Turn the scores into weights with softmax.
3. Return the weighted average of the values.

Here each word has a key of two hand-made features. **Predict:** which word will this query find?
"""

# %%
words = ["The", "keys", "to", "the", "cabinet"]
keys = jnp.array([[0, 0], [1, 1], [0, 0], [0, 0], [1, -1.0]])  # [is a noun, is plural]
values = jnp.array([0, 1, 0, 0, -1.0])  # 1 calls for "are", and -1 for "is"
query = jnp.array([2, 2.0])  # "I want a noun, and a plural one"

weights = jax.nn.softmax(keys @ query)
print(*(f"{word} {weight:.2f}" for word, weight in zip(words, weights, strict=True)), sep="   ")
print(f"result: {weights @ values:.2f}")

# %% [markdown]
"""
Change the query to `[2, -2.0]` and it finds "cabinet". Every step is smooth, so training can nudge
the queries and keys toward whatever is worth finding. In a real model nobody chooses the features,
and there are many more of them: their number is `dim`.

That brings a problem. **Predict:** with random queries and keys, what happens to the weights as
`dim` grows from 1 to 1024?
"""

# %%
patterns = {}
for size in [1, 16, 1024]:
    vectors = jax.random.normal(jax.random.key(0), (2, 10, size))  # ten queries and ten keys
    dots = jnp.inner(vectors[0], vectors[1])  # each query's dot product with each key
    patterns[f"dim {size}: scores ± {dots.std():.0f}"] = jax.nn.softmax(dots)
plot_patterns(patterns, labels=range(10))

# %% [markdown]
r"""
A dot product adds up `dim` random terms, so its typical size is $\sqrt{\text{dim}}$. At 1024, in
nearly every row, one key takes all the weight by pure chance. A small nudge to the others changes
nothing, so training has nothing to follow. The cure is to divide that growth away:

$$\text{score}_{ij} = \frac{q_i \cdot k_j}{\sqrt{\text{dim}}}$$
"""

# %% exercise="attention_scores"

# %% [markdown]
"""
## 2. No peeking

In a transformer every position has a query, a key and a value, and all of them attend at once. But
each position is trained to predict the *next* token. If it could look there, it would learn to
copy, and be useless once there was no next token to copy. So position `i` may look at positions
`0` to `i`, **itself included**. That rule is the **causal mask**.

Broadcasting builds such tables. Here is a different one, "no more than one step apart":
"""

# %%
index = jnp.arange(5)
abs(index[:, None] - index[None, :]) <= 1  # rows are queries, and columns are keys

# %% [markdown]
"""
How do we keep a key out? Below, the last two are forbidden, and we try three ways.

**Predict:** which lines give those two keys no weight, *and* still sum to 1?
"""

# %%
scores = jnp.array([1.0, -1.0, 2.0, 0.5])
allowed = jnp.array([True, True, False, False])
for name, weights in {
    "scores set to 0": jax.nn.softmax(scores * allowed),
    "weights set to 0": jax.nn.softmax(scores) * allowed,
    "scores set to -inf": jax.nn.softmax(jnp.where(allowed, scores, -jnp.inf)),
}.items():
    print(f"{name:20}", *(f"{weight:.2f}" for weight in weights), f"  sum {weights.sum():.2f}")

# %% [markdown]
r"""
Only the last. A score of 0 is an ordinary score, since $e^0 = 1$. Zeroing the weights comes too
late, as the forbidden keys have already taken their share of the total. But $e^{-\infty} = 0$.
"""

# %% exercise="causal_attention"

# %% [markdown]
"""
## 3. Several heads

One softmax makes one average, yet a position may need several things: the previous letter, the
start of the word, the subject of the sentence. So a transformer runs several attentions side by
side, and calls each one a **head**.

Let's train a small model for a few seconds, and capture where the heads of its first block look.
**Predict:** what will the upper right of each picture hold?
"""

# %%
data = jt.TextData.builtin()
# With kv_heads, the queries, keys and values each get a matrix of their own.
config = jt.TransformerConfig(
    vocab=data.vocab_size, context=32, layers=2, heads=4, width=64, kv_heads=4, bias=False
)
model = jt.Transformer.init(config, jax.random.key(0))
model = jt.train(model, data, steps=800, batch=16, show=False).model

text = "the class name"
tokens = data.tokenizer.encode(text)
_, seen = jt.capture(model, "blocks.0.attention.pattern")(tokens)
pattern = seen["blocks.0.attention.pattern"]  # [head, query, key]
plot_patterns({f"head {head}": pattern[head] for head in range(4)}, labels=list(text))

# %% [markdown]
"""
The upper right is the future, and the mask keeps it empty. The dark cells just below the diagonal
are heads reading the previous letter, the best single clue to the next one. In a model this small
the heads differ only in which letters draw them. In a large one they take on quite separate jobs.

Extra heads cost almost nothing, because they divide the width among them: 64 is 4 heads of `dim`
16. Each head owns a slice of every position's vector. Cutting those slices is where most bugs live.

Below, 3 positions of width 4 are split into 2 heads. The tens digit is the position. Both results
have the shape `[head, seq, dim]`. **Predict:** which one is right?
"""

# %%
x = jnp.array([[10, 11, 12, 13], [20, 21, 22, 23], [30, 31, 32, 33]])
print("A, head 0:", x.reshape(2, 3, 2)[0].tolist())
print("B, head 0:", x.reshape(3, 2, 2).swapaxes(0, 1)[0].tolist())

# %% [markdown]
"""
B: head 0 gets the first two features of each position. `reshape` never moves a number. It only cuts
the same sequence in new places, so A passes off half of the first position as the second. Use
`reshape` to split an axis where it stands, and `swapaxes` to move it. To merge, undo the two in
reverse order.

To run a function on every head, loop over them, or let `jax.vmap` do it. `jax.vmap(f)` is `f`
applied along the first axis of each argument, with the results stacked:
"""

# %%
jax.vmap(jnp.dot)(jnp.ones((2, 3, 4)), jnp.ones((2, 4, 5))).shape  # two matrix products

# %% exercise="multi_head_attention"

# %% [markdown]
"""
Is that really what the trained model does? Let's give your function its weights, and the input that
they see. Our layers keep a weight's output axes first and its heads apart, so we flatten each one
and transpose it.
"""

# %%
_, seen = jt.capture(model, "blocks.0.attention.*")(tokens)
layer = model.blocks[0].attention
parts = [layer.qkv.query, layer.qkv.key, layer.qkv.value, layer.out]
matrices = [part.weight.reshape(64, 64).T for part in parts]

ours = seen["blocks.0.attention.out"]
print("ours: ", ours[-1, :4])
if jt.passed("multi_head_attention"):
    yours = multi_head_attention(seen["blocks.0.attention.norm"], *matrices, 4)
    print("yours:", yours[-1, :4])
    print(f"largest difference, over all positions: {abs(yours - ours).max():.4f}")

# %% [markdown]
"""
### Where to look, and what to bring back

Here is the model in the explorer, running on the same text, with that layer picked.

- Open it. `qkv` holds your `wq`, `wk` and `wv`, `mask` is the table that you built, `pattern` is
  the softmax, and `out` is your `wo`. Each layer's row shows the shape of its output.
- Click `scores` and press **Show its output**. Then click `pattern`, to see what the mask and the
  softmax make of those scores.
- In the **Run** tab, **Attention** draws all eight heads, for any prompt that you type. It is
  redrawn after each edit, and ↶ undoes one.
"""

# %%
print(*jt.select(model, "blocks.0.attention.**.weight").paths, sep="\n")
view = jt.show(model, text, tokenizer=data.tokenizer)
view.selection = "blocks.0.attention"
view

# %% exercise="even_attention"

# %% [markdown]
"""
**Predict:** block 0 still hears from every earlier letter. Does it matter that it can no longer
choose among them?
"""

# %%
if jt.passed("even_attention"):
    blurred = even_attention(model)
    _, seen = jt.capture(blurred, "blocks.0.attention.pattern")(tokens)
    plot_patterns(
        {"before": pattern[0], "after": seen["blocks.0.attention.pattern"][0]}, list(text)
    )
    print(f"loss before {jt.evaluate(model, data):.2f}, after {jt.evaluate(blurred, data):.2f}")
    print(f"a bigram table, which sees one letter: {data.bigram_loss():.2f}")

# %% [markdown]
"""
It does. The loss climbs to about that of a table which sees only the current letter. Hearing from
the past is of little use without a way to pick from it.

## 4. Where am I?

**Predict:** if we shuffle the earlier words, with their keys and values, does the result of our
first lookup change?
"""

# %%
for order in [jnp.array([0, 1, 2, 3, 4]), jnp.array([3, 4, 2, 0, 1])]:
    result = jax.nn.softmax(keys[order] @ query) @ values[order]
    print(f"{' '.join(words[i] for i in order):25} {result:.4f}")

# %% [markdown]
r"""
Not at all. An average has no order, so attention alone can't tell "the keys to the cabinet" from
"the cabinet to the keys". GPT-2, like our model, adds a learned vector for each position to its
input. Most newer models use **rotary position embedding**, or RoPE.

RoPE takes two features as a point $(a, b)$ in a plane, and turns it anticlockwise by an angle
$\theta$ that grows with the position:

$$(a, b) \mapsto (a \cos\theta - b \sin\theta,\;\; a \sin\theta + b \cos\theta)$$

**Predict:** we turn a query and a key, each by its own position. Which of these scores are equal?
"""


# %%
def turn(point, angle):
    a, b = point
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.array([a * cos - b * sin, a * sin + b * cos])


for query_at, key_at in [(3, 1), (12, 10), (102, 100), (3, 2)]:
    score = turn([1.0, 0.5], 0.4 * query_at) @ turn([0.2, 1.0], 0.4 * key_at)
    print(f"query at {query_at:3}, key at {key_at:3}: {score:.3f}")

# %% [markdown]
r"""
The first three, where the key is two steps back. A dot product depends on the angle *between* two
vectors, so the score sees only their distance, and "look two back" works anywhere in the text.

Only queries and keys are turned. Values are never compared with anything, so nothing would cancel
their angle, and the same word would deliver a different message from each position.

One plane repeats after a full turn, so RoPE uses many, at different speeds, like the hands of a
clock. Pair $i$ turns by $\theta = \text{position} \cdot 10000^{-2i/\text{dim}}$:
"""

# %%
plt.figure(figsize=(7, 2.4))
for pair in range(3):
    steps = jnp.linspace(0, 60, 400)
    plt.plot(steps, jnp.cos(steps * 10000 ** (-2 * pair / 8)), label=f"pair {pair}")
plt.xlabel("position")
plt.ylabel("cos θ, for dim 8")
plt.legend(loc="lower left")
plt.show()

# %% exercise="rope"

# %% [markdown]
r"""
## What you can do now

You have written every part of this line, and you know why each is there:

$$\operatorname{attention}(Q, K, V) =
\operatorname{softmax}\!\left(\frac{Q K^\top}{\sqrt{\text{dim}}} + \text{mask}\right) V$$

- The scale keeps the softmax soft, whatever the size of a head.
- The mask is $-\infty$ on the future, and goes in before the softmax.
- Queries and keys decide where a head looks, and values what it brings back.
- Heads are slices of the width: split with `reshape`, then move with `swapaxes`.
- RoPE turns queries and keys, so that scores depend on distance.

To read next: [Attention Is All You Need](https://arxiv.org/abs/1706.03762) (Vaswani and others,
2017), and [RoFormer](https://arxiv.org/abs/2104.09864) (Su and others, 2021), the source of RoPE.

Next is [19 · Build a transformer](19-transformer.ipynb), which puts attention inside a whole model.
"""

# %%
jt.progress()
