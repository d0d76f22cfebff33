# %% [markdown]
"""
# 19 · Build a transformer

**Attention moves information between positions. What else does it take to make a model that
writes?**

Not much: a norm, a small two-layer network, two additions and two tables. You will write each, and
join them into a GPT. Then you will show that it computes the same numbers as `jt.Transformer`,
train it until it beats the bigram, and read what it writes.

You need keys from [02 · Random keys](02-random-keys.ipynb), layers from
[13 · Models as pytrees](13-models-as-pytrees.ipynb), the loss and the bigram from
[17 · Tokens](17-tokens.ipynb), and [18 · Attention](18-attention.ipynb). Allow 60 minutes.
"""

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxtutor as jt
from jaxtutor import nn

jt.explain_errors()

# %% [markdown]
"""
## 1. The plan

A transformer keeps one vector of `width` numbers for each position. This `(seq, width)` array is
the **residual stream**. Think of it as a page of notes on each token, which every layer reads and
adds to, and which no layer replaces.

```text
tokens                                    (seq,)
  x  = token vectors + position vectors   (seq, width)
  x += attention(norm(x))    ┐ one block, repeated
  x += mlp(norm(x))          ┘ with new weights each time
logits = norm(x) @ token vectors.T        (seq, vocab)
```

Here is ours, untrained. **Predict:** which half of a block has more parameters, attention or the
MLP? Open `blocks`, then `0`, and look at the shapes that come out of each row too.
"""

# %%
LARGE = jax.default_backend() != "cpu"
CONTEXT, WIDTH, BATCH, STEPS = (64, 128, 32, 3000) if LARGE else (32, 64, 16, 2000)
LAYERS, HEADS = 2, 4

data = jt.TextData.builtin()
config = jt.TransformerConfig(
    data.vocab_size, CONTEXT, LAYERS, HEADS, WIDTH, bias=("norm", "mlp")
)  # no biases in attention, as in lesson 18
ours = jt.Transformer.init(config, jax.random.key(0))
tokens = jnp.array(data.validation[:CONTEXT])
jt.show(ours, tokens, tokenizer=data.tokenizer)

# %% [markdown]
"""
The MLP, with about twice as many. And from `embed` to `norm`, the stream never changes its shape,
which is why blocks can be stacked as high as you can afford. (The rows marked `Ask` fetch something
that the whole model shares, such as the causal mask. You won't need them in this lesson.)

## 2. LayerNorm

Below, 24 stand-in layers each add something to a stream. What each adds is about as large as what
it reads. **Predict:** the stream's numbers start at a size of 1. How large are they at the end?
"""

# %%
start = jax.random.normal(jax.random.key(1), (CONTEXT, WIDTH))
matrices = jax.random.normal(jax.random.key(2), (24, WIDTH, WIDTH)) / WIDTH**0.5

plt.figure(figsize=(7, 2.6))
for name, read in {
    "layers read the stream as it is": lambda x: x,
    "layers read a copy of size 1": lambda x: x / x.std(),
}.items():
    x, sizes = start, [start.std()]
    for matrix in matrices:
        x = x + read(x) @ matrix
        sizes.append(x.std())
    plt.semilogy(sizes, label=name)
plt.xlabel("layers so far")
plt.ylabel("size of the stream")
plt.legend()
plt.show()

# %% [markdown]
r"""
In the thousands. A large input makes a large output, and that compounds like interest. If each
layer reads a copy of a standard size, the stream only creeps up, to about 5.

Our stand-in cheats, though. `x.std()` is taken over all positions, so the future would leak into
the past. **LayerNorm** standardises each position's vector by itself:

$$\mu = \frac{1}{n}\sum_i x_i \qquad \sigma^2 = \frac{1}{n}\sum_i (x_i - \mu)^2 \qquad
y_i = \frac{x_i - \mu}{\sqrt{\sigma^2 + \varepsilon}} \cdot \text{scale}_i + \text{bias}_i$$

Here $n$ is the width. The small $\varepsilon$ saves a vector of equal numbers from 0 / 0. `scale`
and `bias` are learned, one of each for every feature, so that training can undo the standardising
wherever that helps.
"""

# %% exercise="layer_norm"

# %% [markdown]
"""
**Predict:** the second row below is the first times 100, and the third is the first plus 50. What
does LayerNorm make of them?
"""

# %%
if jt.passed("layer_norm"):
    rows = jnp.array([[1.0, 2, 3, 6], [100, 200, 300, 600], [51, 52, 53, 56]])
    normed = layer_norm(rows, jnp.ones(4), jnp.zeros(4), 1e-5)
    with jnp.printoptions(precision=2, suppress=True):
        print(normed)
    print("agrees with nn.LayerNorm:", jnp.allclose(normed, nn.LayerNorm.init(4)(rows), atol=1e-5))

# %% [markdown]
r"""
They come out alike. A layer behind a norm sees the pattern in a vector, and not its size or level.

## 3. The MLP

Attention fetches information. The **MLP** (multi-layer perceptron) works on it, one position at a
time. It widens each vector, by custom to four times the width, bends it, and narrows it again:

$$\operatorname{mlp}(x) =
\operatorname{gelu}(x W_\text{up} + b_\text{up})\, W_\text{down} + b_\text{down}$$

Each column of $W_\text{up}$ tests for a pattern. GELU passes a strong match and mutes the rest. The
matching row of $W_\text{down}$ is what gets written when that pattern is found.

The right-hand plot shows small random MLPs from one number to one number. **Predict:** with 64
hidden features but no GELU, which curves can they draw?
"""

# %%
line = jnp.linspace(-3, 3, 200)
_, (left, right) = plt.subplots(1, 2, figsize=(9, 2.8))
left.plot(line, jax.nn.gelu(line), label="GELU")
left.plot(line, jax.nn.relu(line), "k:", label="ReLU, for comparison")
for seed in range(3):
    up, shift, down = jax.random.normal(jax.random.key(seed), (3, 64))
    hidden = 3 * (line[:, None] * up + shift)
    right.plot(line, jax.nn.gelu(hidden) @ down, "C0", label=None if seed else "with GELU")
    right.plot(line, hidden @ down, "C1--", label=None if seed else "without")
left.legend()
right.legend()
plt.show()

# %% [markdown]
"""
Only straight lines. Two matrices in a row are one matrix, however wide the middle, so everything
that the MLP can do beyond that comes from the bend.
"""

# %% exercise="gpt_mlp"

# %% [markdown]
"""
## 4. Bring your own attention

You wrote this part in [18 · Attention](18-attention.ipynb). **Paste your `multi_head_attention`
over the one below**, along with any functions of yours that it calls, and run the cell. To be sure
that it arrived whole, run `jt.check("multi_head_attention", multi_head_attention)`.

If you don't have it to hand, leave the cell as it is. This one does the same with JAX's own
attention.
"""


# %%
def multi_head_attention(x, wq, wk, wv, wo, heads):
    """Causal attention with several heads: (seq, width) -> (seq, width)."""
    q, k, v = ((x @ w).reshape(len(x), heads, -1) for w in (wq, wk, wv))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ wo


# %% [markdown]
"""
**Predict:** we change the stream at position 10 alone. Which positions of attention's output
change? And which of an MLP's?
"""

# %%
changed = start.at[10].add(1.0)
for name, layer in {
    "attention": lambda x: multi_head_attention(x, *matrices[:4], HEADS),
    "an MLP": lambda x: jax.nn.gelu(x @ matrices[0]) @ matrices[1],
}.items():
    moved = abs(layer(changed) - layer(start)).max(axis=-1) > 1e-6
    print(f"{name:10}", "".join("#" if has_moved else "." for has_moved in moved.tolist()))

# %% [markdown]
"""
Attention carries the change forward, and never back. The MLP keeps it where it is. A model made of
only such parts can't see the future, however many of them it has.

## 5. The block

Why does each layer *add* to the stream, and not simply hand on its output? Training has to send a
gradient from the loss back to the first layer. Below it goes through 24 layers whose weights are
small, as they are when training starts.

**Predict:** how much of the gradient arrives, in each design?
"""


# %%
def last_stream(x, step):
    for matrix in matrices:
        x = step(x, jnp.tanh(x @ (0.1 * matrix)))
    return x.sum()


for name, step in {"x = f(x)": lambda x, y: y, "x = x + f(x)": lambda x, y: x + y}.items():
    print(f"{name:13} {abs(jax.grad(last_stream)(start, step)).mean():.1g}")

# %% [markdown]
r"""
Next to none, against all of it. In the first design every layer multiplies the gradient by about
0.1. In the second, the slope of $x + f(x)$ is $1 + f'(x)$, and that 1 is an open road from the loss
to every layer. It is called a **residual connection**. A block has two:

$$h = x + \operatorname{attention}(\operatorname{norm}_1(x)) \qquad\qquad
y = h + \operatorname{mlp}(\operatorname{norm}_2(h))$$

Look at where the norms are: on the side roads. Only the copy that a layer reads is normalised, and
the stream itself never is. That is **pre-norm**. The first transformer normalised after each
addition (post-norm), which puts a norm across the main road and makes deep models harder to train.
"""

# %% exercise="gpt_block"

# %% [markdown]
r"""
## 6. The two ends

Blocks work on vectors, but text is token ids. Two learned tables bridge the gap.

**In.** The **embedding** has a row of `width` numbers for each token of the vocabulary. Attention
takes no notice of order, so a second table has a row for each position, up to a limit called the
**context**. The token $t_i$ at position $i$ enters as the sum of its two rows:

$$x_i = \text{embedding}[t_i] + \text{positions}[i]$$

**Out.** After the last block comes one more norm, since nothing has yet normalised the stream
itself. A token's logit is then the dot product of that vector with the token's own row of the
embedding. Using one table for both ends is called **weight tying**. To predict "e", the blocks must
move the stream toward the vector for "e".

First you need the weights. GPT-2 draws its matrices from a normal distribution with a standard
deviation of 0.02, so that every block starts by adding very little.
"""

# %% exercise="init_gpt"

# %% exercise="gpt_logits"

# %% [markdown]
"""
## 7. Is it the real thing?

`jt.Transformer` is the class that runs GPT-2. If your model is the same function, then the same
weights must give the same logits. So let's move your weights into it. Only their layout differs:
an `nn.Linear` stores its matrix as `(outputs, inputs)`, and our attention keeps its three
projections in one array, with an axis for the heads.
"""


# %%
def as_transformer(params):
    """A jt.Transformer that holds the weights of your model."""
    arrays = {"embedding": params["embedding"], "embed.position_table": params["positions"]}
    norms = {"norm": params["norm"]}
    for index, block in enumerate(params["blocks"]):
        at, attention, mlp = f"blocks.{index}", block["attention"], block["mlp"]
        qkv = jnp.stack([attention[name].T for name in ("wq", "wk", "wv")])
        arrays[f"{at}.attention.qkv.weight"] = qkv.reshape(3, HEADS, -1, WIDTH)
        arrays[f"{at}.attention.out.weight"] = attention["wo"].T.reshape(WIDTH, HEADS, -1)
        for name in ("up", "down"):
            arrays[f"{at}.mlp.{name}.weight"] = mlp[f"w_{name}"].T
            arrays[f"{at}.mlp.{name}.bias"] = mlp[f"b_{name}"]
        norms |= {f"{at}.attention.norm": block["norm1"], f"{at}.mlp.norm": block["norm2"]}
    for at, norm in norms.items():
        arrays |= {f"{at}.scale": norm["scale"], f"{at}.bias": norm["bias"]}

    model = ours
    for path, array in arrays.items():
        model = jt.select(model, path).set(array)
    return model


def compare(params):
    with jax.default_matmul_precision("highest"):  # an accelerator's default rounds coarsely
        yours, theirs = gpt_logits(tokens, params, HEADS), as_transformer(params)(tokens)
    print(f"largest logit {abs(yours).max():.1f}, largest gap {abs(yours - theirs).max():.0e}")
    print("the two models agree:", jnp.allclose(yours, theirs, atol=1e-3))


PARTS = "layer_norm", "gpt_mlp", "gpt_block", "init_gpt", "gpt_logits"
if jt.passed(*PARTS):
    params = init_gpt(jax.random.key(0), data.vocab_size, CONTEXT, LAYERS, WIDTH)
    print(f"parameters: yours {jt.count_params(params):,}, ours {jt.count_params(ours):,}")
    compare(params)

# %% [markdown]
"""
The gap is only float32's rounding. Give your functions a vocabulary of 50,257, a context of 1,024,
12 layers, 12 heads and a width of 768, add biases to attention, and they are GPT-2.

## 8. Train it

`jt.train` wants a pytree that it can call on a batch of texts. So we wrap your weights in a layer,
and let `jax.vmap` run your function on each text. The loss is the one from lesson 17, and you will
write the loop yourself in the next lesson. This takes about half a minute on a laptop.

**Predict:** there are 96 characters. At what loss will the curve start? Will it get below the
bigram's?
"""


# %%
class MyGPT(nn.Layer):
    params: dict

    def __call__(self, batch):
        return jax.vmap(lambda tokens: gpt_logits(tokens, self.params, HEADS))(batch)


if jt.passed(*PARTS):
    run = jt.train(MyGPT(params), data, steps=STEPS, batch=BATCH, context=CONTEXT)
    print(f"a blind guess, ln 96:     {jnp.log(data.vocab_size):.2f}")
    print(f"your first step:          {run.losses[0]:.2f}")
    print(f"the bigram, held out:     {data.bigram_loss():.2f}")
    print(f"your model, held out:     {run.validation_loss:.2f}")

# %% [markdown]
"""
Small weights give logits near 0, so it starts close to a blind guess. It ends well below the
bigram, on text that it has never seen. That can only come from reading more than one character.

To write, take the logits at the last position, draw a token, append it, and go round again. We
always pass the latest `CONTEXT` tokens, so the shape stays the same and `jit` compiles once.
Dividing the logits by 0.7 favours the likelier tokens a little.
"""


# %%
def write(params, prompt, length=400, seed=0):
    @jax.jit
    def draw(params, window, key):
        return jax.random.categorical(key, gpt_logits(window, params, HEADS)[-1] / 0.7)

    ids = data.tokenizer.encode(prompt.rjust(CONTEXT))  # a short prompt gets spaces in front
    for key in jax.random.split(jax.random.key(seed), length):
        ids.append(int(draw(params, jnp.array(ids[-CONTEXT:]), key)))
    return data.tokenizer.decode(ids).lstrip()


if jt.passed(*PARTS):
    prompt = "When a function is called, the "
    print("BEFORE TRAINING", write(params, prompt, length=100), sep="\n")
    print("\nAFTER TRAINING", write(run.model.params, prompt), sep="\n")

# %% [markdown]
"""
It makes little sense, but nobody told it that there are words, and now it spells many of them, in
the voice of Python's manual. Try other prompts and seeds.

Our first comparison had a blind spot: every bias was 0 and every scale was 1, so mixing them up
would have changed nothing. Trained weights are a harder test.
"""

# %%
if jt.passed(*PARTS):
    compare(run.model.params)
    ours = as_transformer(run.model.params)

# %% [markdown]
"""
## 9. Take it apart

`ours` now holds the weights that you trained, so the explorer can run them. (If you have not got
that far it is still untrained, and the exercise works all the same.) In the **Run** tab, type a
prompt such as `the functio` and see what it expects next.

A bigram's prediction depends on the current token and nothing else. **Predict:** what else can
reach a position's logits in your model, and by which routes? There are two.
"""

# %%
view = jt.show(ours, "the functio", tokenizer=data.tokenizer)
print(*jt.select(ours, "embed").parameters().paths, *jt.select(ours, "blocks.*.*").paths, sep="\n")
view

# %% exercise="back_to_bigram"

# %% [markdown]
"""
**Predict:** the edited model still has most of its parameters. Can it beat the bigram?
"""

# %%
if jt.passed("back_to_bigram"):
    print(f"whole:  {jt.evaluate(ours, data):.2f}")
    print(f"edited: {jt.evaluate(back_to_bigram(ours), data):.2f}")
    print(f"bigram: {data.bigram_loss():.2f}")

# %% [markdown]
"""
No. Whatever its MLPs compute, it is now a table with one row for each token, and counting already
gives nearly the best such table. It does much worse, in fact, since its MLPs never learned to work
without attention. All of your model's lead came through the parts that you took out.

## What you can do now

- Write a GPT from arrays alone: two tables, a stack of blocks, a last norm and a tied output.
- Say what each part is for. Attention moves information, the MLP works on it, the norms keep what
  they read at one size, and the additions keep the gradient's road open.
- Test one implementation against another on the same weights, and know why fresh ones are too easy.
- Train your own model past a baseline, and make it write.

To read next: [Layer Normalization](https://arxiv.org/abs/1607.06450) (Ba and others, 2016),
[On Layer Normalization in the Transformer Architecture](https://arxiv.org/abs/2002.04745) (Xiong
and others, 2020) on pre-norm, and
[A Mathematical Framework for Transformer
Circuits](https://transformer-circuits.pub/2021/framework/index.html) (Elhage and others, 2021) on
the residual stream.

Next is [20 · Train a transformer](20-training.ipynb), where you write what `jt.train` did for you.
"""

# %%
jt.progress()
