# %% [markdown]
"""
# 20 · Train a transformer

**The loss is going down. How do you know that the model is learning anything?**

A training loop with a bug in it seldom crashes, and often draws a better curve than a right one.
You will write a loop that can be stopped and resumed, use it to beat the bigram on text that the
model has never seen, and catch two models that cheat. Then you will hand the job to `jt.train`.

You need the training step from [14 · Training with optax](14-optax.ipynb), the batches and the
bigram from [17 · Tokens](17-tokens.ipynb), and the model from
[19 · Build a transformer](19-transformer.ipynb). Yours agreed with `jt.Transformer`, so from here
on we use that. Allow 60 minutes.
"""

# %%
import tempfile

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxtutor as jt
from jaxtutor import effects as fx

jt.explain_errors()

LARGE = jax.default_backend() != "cpu"
STEPS, BATCH, CONTEXT, WIDTH = (3000, 64, 64, 128) if LARGE else (900, 16, 32, 64)

# %% [markdown]
r"""
## 1. Two numbers to know first

Our text is Python's language reference, one character to a token. Its last tenth is **held out**:
we never train on it. The loss is the model's surprise at each next token, in nats:

$$\text{loss} = \operatorname{mean}_t \; -\ln p(x_{t+1} \mid x_0, \dots, x_t)$$

**Predict:** what does an untrained model score, with 96 characters to choose from?
"""

# %%
data = jt.TextData.builtin()
config = jt.TransformerConfig(data.vocab_size, CONTEXT, layers=2, heads=4, width=WIDTH, dropout=0.1)
model = jt.Transformer.init(config, jax.random.key(0))
bigram = data.bigram_loss()

print(data)
print(f"untrained {jt.evaluate(model, data):.2f}   ln 96 {np.log(96):.2f}   bigram {bigram:.2f}")

# %% [markdown]
"""
About ln 96, the loss of an even guess. It can be a little lower, since an untrained model leans
toward repeating its input, and this text has long runs of spaces. A model that starts far above it
is badly initialised.

The bigram's loss is the number to beat: to get below it, a model must use more than the last token.

A batch is a dict. Each row of `tokens` is a window of the text, one token longer than the context,
since the last input needs a target too. `scored` is true at the targets that count. It is false
only at padding, where a window runs past the end of the text.
"""

# %%
few = data.batch(np.random.default_rng(1), 4, CONTEXT)
print({name: array.shape for name, array in few.items()})
for row in few["tokens"]:
    print(repr(data.tokenizer.decode(row)))

# %% [markdown]
"""
## 2. Overfit one batch

Before a long run, train on one small batch again and again. A model of this size should
learn four lines by heart in seconds. If it can't, there is a bug.

Here is the training step from lesson 14, with one addition. **Dropout** zeroes a random tenth of
some activations, so that the model can't lean on any one of them, and for that it needs a key.
`fx.Seed(model, key)` is the model with a key supplied to each of its dropout layers, and
`jt.inference(model)` is the model with dropout off. You call either just as you call the model.
"""


# %%
def make_update(loss, optimizer):
    @jax.jit
    def update(model, opt_state, batch, key):
        value, grads = jax.value_and_grad(lambda model: loss(fx.Seed(model, key), batch))(model)
        updates, opt_state = optimizer.update(grads, opt_state, model)
        return optax.apply_updates(model, updates), opt_state, value

    return update


def overfit(loss):
    """Trains on `few` alone, with dropout off, and shows what the model then predicts there."""
    net, adam, key = jt.inference(model), optax.adam(3e-3), jax.random.key(0)
    update, opt_state = make_update(loss, adam), adam.init(net)
    for _ in range(150):
        net, opt_state, value = update(net, opt_state, few, key)
    inputs = few["tokens"][0, :-1]
    guesses = jax.jit(lambda net: net(inputs).argmax(axis=-1))(net)
    print(f"loss {value:.3f}")
    print("reads   ", repr(data.tokenizer.decode(inputs)))
    print("predicts", repr(data.tokenizer.decode(guesses)))


# %% [markdown]
"""
The loss below has a bug. **Predict:** will it get stuck, or fall to zero?
"""


# %%
def hasty_loss(model, batch):
    tokens = batch["tokens"][:, :-1]
    return optax.softmax_cross_entropy_with_integer_labels(model(tokens), tokens).mean()


overfit(hasty_loss)

# %% [markdown]
"""
It falls almost to zero, and the model is useless. The two lines are the same: at each position it
"predicts" the token that it was just given. A low loss only says that the model does what the loss
asks, so always look at some predictions as well.
"""

# %% exercise="window_loss"

# %%
if jt.passed("window_loss"):
    overfit(window_loss)

# %% [markdown]
"""
Once your loss is right, the second line runs one character ahead of the first.

## 3. A batch that doesn't fit

The backward pass needs the activations of the forward pass, so memory grows with the batch. When a
batch is too large, cut it into pieces, take the gradient of one piece at a time, and combine them
before the optimiser's step. This is **gradient accumulation**. It can give exactly the whole
batch's gradient, because the gradient of a sum is the sum of the gradients.

But our loss is a mean. **Predict:** one piece has six scored tokens and the other has two. Is the
mean of their means the mean of all eight?
"""

# %%
long, short = np.array([1.0, 1, 1, 1, 1, 1]), np.array([5.0, 5])  # each token's loss
print("all eight:    ", np.concatenate([long, short]).mean())
print("mean of means:", (long.mean() + short.mean()) / 2)

# %% [markdown]
r"""
No: each token of the short piece counted three times as much as one of the long piece. If piece $i$
has $n_i$ scored tokens and a mean loss of $L_i$, then the whole batch has

$$L = \frac{\sum_i n_i L_i}{\sum_i n_i}$$

The counts don't depend on the parameters, so gradients combine in the same way.
"""

# %% exercise="accumulate_gradients"

# %%
if jt.passed("window_loss", "accumulate_gradients"):
    ragged = few | {"scored": np.arange(CONTEXT) < np.array([[30], [25], [4], [2]])}
    pieces = [{name: rows[at : at + 2] for name, rows in ragged.items()} for at in (0, 2)]
    whole = jax.jit(jax.grad(window_loss))(jt.inference(model), ragged)
    pieced = accumulate_gradients(jax.jit(window_loss), jt.inference(model), pieces)
    pairs = list(zip(jax.tree.leaves(whole), jax.tree.leaves(pieced), strict=True))
    print(f"largest gradient   {max(np.abs(a).max() for a, _ in pairs):.1e}")
    print(f"largest difference {max(np.abs(np.subtract(a, b)).max() for a, b in pairs):.1e}")

# %% [markdown]
"""
## 4. A loop that can stop and go on

Long runs get interrupted. A **checkpoint** must hold all that the next step depends on, and the
weights are only part of that. Here is a toy run on the loss $w^2$, stopped at step 30.

**Predict:** if we keep the weight but start the optimiser afresh, does the run go on as before?
"""

# %%
toy = optax.adam(optax.cosine_decay_schedule(0.2, 60))
plt.figure(figsize=(7, 2.6))
for label, stop in [("optimiser restarted at step 30", 30), ("unbroken", None)]:
    path, toy_state = [jnp.array(3.0)], toy.init(jnp.array(3.0))
    for step in range(60):
        if step == stop:
            toy_state = toy.init(path[-1])
        change, toy_state = toy.update(2 * path[-1], toy_state)
        path.append(path[-1] + change)
    plt.plot(path, label=label)
plt.xlabel("step")
plt.ylabel("w")
plt.legend()
plt.show()

# %% [markdown]
"""
It takes another path. Adam forgot its running averages, and the schedule went back to its start.
The new path may end better or worse, but the result now depends on when the run was interrupted.
Four things make up the state of a run:

| entry | if it is lost |
|---|---|
| `"model"` | all is lost |
| `"opt_state"` | the optimiser's averages and its schedule start again |
| `"step"` | the model reads the same batches again |
| `"key"` | dropout draws other masks, or repeats old ones |

The data needs no entry of its own if each batch depends only on the step's number. Keys can work
that way too: `jax.random.fold_in(key, n)` makes a different key for each integer `n`.

Our learning rate rises at first, while Adam's averages rest on few gradients, and then falls, so
that the weights can settle. Clipping keeps one odd batch from undoing the rest.
"""

# %%
schedule = optax.warmup_cosine_decay_schedule(5e-4, 5e-3, 50, STEPS, end_value=5e-4)
optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, b2=0.99))
start = {"model": model, "opt_state": optimizer.init(model), "step": 0, "key": jax.random.key(1)}


def batch_at(step):
    return data.batch(np.random.default_rng(int(step)), BATCH, CONTEXT)


# %% exercise="train_steps"

# %%
if jt.passed("window_loss", "train_steps"):
    update = make_update(window_loss, optimizer)
    _, unbroken = train_steps(start, update, batch_at, 6)
    paused, before = train_steps(start, update, batch_at, 2)
    _, after = train_steps(paused, update, batch_at, 4)
    print("6 steps:    ", *(f"{value:.5f}" for value in unbroken))
    print("2 + 4 steps:", *(f"{value:.5f}" for value in [*before, *after]))

# %% [markdown]
"""
## 5. Beat the bigram

You have seen a model learn four lines by heart, so the training loss proves little. An honest
score uses held-out text, has dropout off, and counts every target once.

`data.held_out(size, context)` cuts the held-out text into windows, and yields them `size` at a
time. All its batches have one shape, so that a jitted function compiles only once.

**Predict:** do they all hold the same number of scored targets?
"""

# %%
counts = [int(batch["scored"].sum()) for batch in data.held_out(BATCH, CONTEXT)]
print(f"{len(counts)} batches, and the last three score {counts[-3:]}")

# %% [markdown]
"""
The text runs out partway through the last batch, and the rest of that one is padding. So these are
pieces of unequal sizes again.
"""

# %% exercise="held_out_loss"

# %% [markdown]
"""
Now your loss, your loop and your score train a transformer. It takes up to a minute.

**Predict:** how far into the run will it pass the bigram?
"""

# %%
if jt.passed("window_loss", "train_steps", "held_out_loss"):
    update, state, losses, scores = make_update(window_loss, optimizer), start, [], {}
    while state["step"] < STEPS:
        state, new = train_steps(state, update, batch_at, STEPS // 6)
        losses += list(new)
        scores[int(state["step"])] = held_out_loss(state["model"], data, BATCH, CONTEXT)

    plt.figure(figsize=(7, 3))
    plt.plot(losses, alpha=0.5, label="training batches")
    plt.plot(list(scores), list(scores.values()), "o-", label="held out")
    plt.axhline(bigram, color="gray", linestyle="--", label="bigram, held out")
    plt.xlabel("step")
    plt.ylabel("loss")
    plt.legend()
    plt.show()

    mine = state["model"]
    print(f"yours {scores[STEPS]:.4f}   jt.evaluate {jt.evaluate(mine, data):.4f}")
    print(f"That is {bigram - scores[STEPS]:.2f} nats better than the bigram. It writes:\n")
    print("The", *jt.stream(mine, data.tokenizer, "The", 200, 0.7, slide=True), sep="")

# %% [markdown]
"""
The curve drops fast while the model learns which characters are common, slows near the bigram, and
then goes on down as attention starts to help. The text is not yet English, but short words appear.

The held-out loss can lie below the training loss, partly because only training has dropout on. If
it ever turns up while the training loss still falls, the model has begun to learn its text by
heart. That is **overfitting**, and the cures are more text, more dropout or fewer steps.

## 6. The same loop, with instruments

`jt.train` is the loop that you wrote, with a live view and checkpoints on disk. Its `accumulate=`
takes each batch in pieces. We stop halfway on purpose. While it runs, watch three things:

- **Loss** should look like your curve.
- **Norms by layer** shows the size of each layer's gradients and updates. A layer at zero is not
  learning, and one far above the rest is a warning that the learning rate may be too high.
- **Sample** shows what the model writes so far.
"""

# %%
folder = tempfile.TemporaryDirectory()  # for a real run, name a folder that will last
options = {"batch": BATCH, "optimizer": optimizer, "checkpoint_dir": folder.name}
half = jt.train(model, data, steps=STEPS // 2, evaluate_every=100, **options)

# %% [markdown]
"""
**Predict:** we now pass the same *untrained* model, and ask for all the steps. Where does it start?
"""

# %%
run = jt.train(model, data, steps=STEPS, evaluate_every=100, **options)
print(half, run, f"bigram {bigram:.3f}", sep="\n")
print("The first half was kept:", run.losses[: STEPS // 2] == half.losses)

# %% [markdown]
"""
Halfway, from the checkpoint in the folder. After a crash you just run the same call again. The
final loss is close to that of your loop but not equal, since it draws other batches and masks.

A checkpoint is for resuming. To keep or share a model, save it as one file with its tokenizer:
"""

# %%
jt.save(run.model, f"{folder.name}/model.safetensors", data.tokenizer)
loaded, tokenizer = jt.load(f"{folder.name}/model.safetensors")
print("unchanged:", not jt.diff(run.model, loaded))
folder.cleanup()

# %% [markdown]
"""
## 7. Too good to be true

A colleague has tried a new idea: each block gets a narrow mask of its own. An attention layer asks
for its mask, and the Transformer normally answers with the causal one. `fx.Provide` wraps a layer
and answers first. Their model is smaller than ours, and trains for less time.
"""

# %%
back = np.arange(32)[:, None] - np.arange(32)  # [query, key]: how far back the key lies
masks = [abs(back - middle) <= reach for middle, reach in [(1, 1), (1, 2), (2, 2)]]

suspect = jt.Transformer.init(jt.TransformerConfig(96, 32, 3, 2, 32), jax.random.key(0))
for block, mask in enumerate(masks):
    layer = jt.select(suspect, f"blocks.{block}.attention")
    suspect = layer.set(fx.Provide(layer.get(), {"mask": jnp.asarray(mask)}))

their_run = jt.train(suspect, data, steps=400, batch=16, learning_rate=1e-2, show=False)
suspect = their_run.model
print(f"held-out loss: theirs {their_run.validation_loss:.2f}, ours {run.validation_loss:.2f}")

# %% [markdown]
"""
That would be a breakthrough, and the held-out text can't object. So test a property that every
language model must have. **Predict:** if we change only token 20, which positions' logits may move?
"""

# %%
window = jnp.asarray(data.validation[:32])
altered = window.at[20].set((window[20] + 1) % 96)
forward = jax.jit(lambda model, tokens: model(tokens))

_, axes = plt.subplots(1, 2, figsize=(8, 2.4), sharey=True)
for ax, name, net in zip(axes, ["ours", "theirs"], [jt.inference(run.model), suspect], strict=True):
    moved = np.abs(forward(net, altered) - forward(net, window)).max(axis=-1)
    ax.bar(range(32), moved, color=["tab:red"] * 20 + ["tab:blue"] * 12)
    ax.set(title=name, xlabel="position")
axes[0].set_ylabel("largest change in a logit")
plt.show()

# %% [markdown]
"""
Only those from 20 on, in blue. In their model position 19 moves too, and its job is to *predict*
token 20. The model is not causal: it reads the answer. When it has to write, there will be no
answer to read.

Find the leak. The **Run** tab's **Attention** page draws where each head looks, with a row for each
query, so anything above the diagonal is the future. In the **Structure** tab, each `Provide` has a
row, and holds its mask under `values`. The blocks are built alike, so they fold into one row: open
it to reach each of them.
"""

# %%
print([f"{path}@Provide" for path in jt.select(suspect, fx.Provide).paths])
view = jt.show(suspect, window, tokenizer=data.tokenizer)
view

# %% exercise="stop_peeking"

# %%
if jt.passed("stop_peeking"):
    print(f"without the leak: {jt.evaluate(stop_peeking(suspect), data):.2f}, bigram {bigram:.2f}")

# %% [markdown]
"""
Without the leak it is far worse than the bigram. Reading the answer was all that it had learned.

## What you can do now

You can train a language model, and give reasons to believe its loss:

- It starts near the log of the vocabulary's size, and can learn one batch by heart.
- Its targets are one step ahead of its inputs, and no position can see a later one.
- Pieces of a batch count in proportion to their scored tokens.
- A resumed run matches an unbroken one, given the model, optimiser state, step and key.
- It beats a simple baseline on held-out text, with dropout off.

To train on a text of your own, use `jt.TextData.from_file(path)` for `data`, and raise `STEPS`.

To read next: [A Recipe for Training Neural Networks](https://karpathy.github.io/2019/04/25/recipe/)
(Karpathy, 2019), and `train.py` in [nanoGPT](https://github.com/karpathy/nanoGPT), whose parts you
will now recognise.

Next, [21 · Sampling and the KV cache](21-sampling.ipynb) turns a model's logits into text.
"""

# %%
jt.progress()
