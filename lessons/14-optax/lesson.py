# %% [markdown]
"""
# 14 · Training with optax

**Gradient descent is one line: `weight - rate * gradient`. Why is no large language model trained
that way?**

You will build what they use in its place, piece by piece: the cross-entropy loss, the Adam
optimiser, a compiled training step, and the recipe of clipping, decay and a schedule. On the way
you will meet optax, JAX's library of optimisers, and teach a small model to spell the months.

You need [04 · Gradients](04-gradients.ipynb), [05 · jit](05-jit.ipynb) and
[13 · Models as pytrees](13-models-as-pytrees.ipynb). Allow 60 minutes.
"""

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax

import jaxtutor as jt
from jaxtutor import nn

jt.explain_errors()


def plot_curves(curves, ylabel):
    """Draws {label: a value for each step}."""
    plt.figure(figsize=(6.5, 2.6))
    for label, values in curves.items():
        plt.plot(values, label=label)
    plt.gca().set(xlabel="step", ylabel=ylabel)
    plt.legend()
    plt.show()


# %% [markdown]
"""
## 1. A loss for guessing

Our model sees three letters of a month, and guesses the next. A full stop ends the word, and more
of them pad it to a common length. `real` marks the targets that count, which the padding does not.
"""

# %%
months = "january february march april may june july august september october november december"
letters = ".abcdefghijklmnopqrstuvwxyz"
ids = jnp.array(
    [[letters.index(letter) for letter in word.ljust(10, ".")] for word in months.split()]
)

windows = jnp.stack([ids[:, :-3], ids[:, 1:-2], ids[:, 2:-1]], axis=-1)  # [word, place, 3]
targets = ids[:, 3:]  # [word, place]
real = windows[..., -1] != 0  # false once the word has ended
batch = windows, targets, real

for window, target, counts in zip(*(part[2].tolist() for part in batch), strict=True):
    print("".join(letters[i] for i in window), "→", letters[target], "" if counts else "(padding)")

# %% [markdown]
r"""
A model answers with one score for each of the 27 symbols. The scores are called **logits**, and
softmax turns them into probabilities. The **cross-entropy** loss is the model's surprise at the
right answer $t$:

$$\text{loss} = -\log p_t \qquad \text{where} \quad p = \operatorname{softmax}(\text{logits})$$

It is 0 for a model that is certain and right, and grows without limit for one that is certain and
wrong. **Predict:** below, the right answer is the last, and the model is very sure that it is not.
Do the two ways to compute the loss agree?
"""

# %%
logits = jnp.array([100.0, 0.0, -20.0])
print("log of softmax:", -jnp.log(jax.nn.softmax(logits))[2])
print("log_softmax:   ", -jax.nn.log_softmax(logits)[2])

# %% [markdown]
r"""
No. $e^{-120}$ rounds to 0 in float32, and one infinite loss ruins the whole gradient.
`jax.nn.log_softmax` never forms the probability, so always go straight from logits.

You also need to pick one entry from each row. `jnp.take_along_axis` does that, given indices with
as many axes as the table. Multiplying by `jax.nn.one_hot(picks, table.shape[-1])` and summing each
row works too.
"""

# %%
table, picks = jnp.array([[10, 11, 12], [20, 21, 22]]), jnp.array([2, 0])
jnp.take_along_axis(table, picks[..., None], axis=-1)[..., 0]

# %% exercise="masked_cross_entropy"

# %% [markdown]
r"""
## 2. Check the first loss

Here is the model. It looks up a vector for each of the three letters, joins them, and applies two
linear layers. Its loss uses optax's cross-entropy, which gives one number for each target.

A model that knows nothing should give each symbol a probability of 1/27, for a loss of
$\log 27 = 3.30$. **Predict:** we fill every array with standard normal numbers. Is the loss above
or below that?
"""


# %%
class Speller(nn.Layer):
    table: jax.Array  # [symbol, 8]
    hidden: nn.Linear
    head: nn.Linear

    def __call__(self, windows):
        vectors = self.table[windows].reshape(*windows.shape[:-1], 3 * 8)
        return self.head(jnp.tanh(self.hidden(vectors)))  # [..., symbol]


@jax.jit
def spelling_loss(model, batch):
    windows, targets, real = batch
    losses = optax.softmax_cross_entropy_with_integer_labels(model(windows), targets)
    return losses.mean(where=real)


keys = jax.random.split(jax.random.key(0), 5)
shapes = [(27, 8), (32, 24), (32,), (27, 32), (27,)]
arrays = [jax.random.normal(key, shape) for key, shape in zip(keys, shapes, strict=True)]
careless = Speller(arrays[0], nn.Linear(*arrays[1:3]), nn.Linear(*arrays[3:]))

print(f"optax: {spelling_loss(careless, batch):.2f}")
if jt.passed("masked_cross_entropy"):
    print(f"yours: {masked_cross_entropy(careless(windows), targets, real):.2f}")

# %% [markdown]
"""
Far above. Large random logits are confident guesses, and nearly all of them are wrong. Training
would spend its first steps just undoing them. **Always compare the first loss with the logarithm of
the number of classes.** It is the cheapest test that there is.

Repair it in the explorer. Click a layer, and press **Show its output** to see how large its numbers
are. The buttons below it edit the layer, ↶ undoes an edit, and the code of your edits appears under
the tree. Run the cell after the explorer to try the edited model, which is `view.tree`.
"""

# %%
view = jt.show(careless, windows)
view

# %%
print(f"loss with your edits: {spelling_loss(view.tree, batch):.2f}")
print("the arrays:", jt.select(view.tree).parameters().paths)

# %% exercise="start_unsure"

# %% [markdown]
"""
## 3. Adam

Now for the optimiser. This loss is a valley, 100 times more curved across than along. Its lowest
point is `(0, 0)`. **Predict:** which rate gets plain gradient descent there in 40 steps?
"""


# %%
def valley(point):
    return (point[0] ** 2 + 100 * point[1] ** 2) / 2


def plot_paths(paths):
    """Draws {label: a list of points} over the valley's contours."""
    grid = jnp.meshgrid(jnp.linspace(-11, 3, 60), jnp.linspace(-2, 2, 60))
    plt.figure(figsize=(7, 2.8))
    plt.contour(*grid, valley(grid), levels=[1, 5, 15, 30, 60, 100, 160], colors="lightgrey")
    for label, points in paths.items():
        plt.plot(*jnp.array(points).T, ".-", linewidth=0.8, label=label)
    plt.plot(0, 0, "k*")
    plt.gca().set(xlim=(-11, 3), ylim=(-2, 2), xlabel="along", ylabel="across")
    plt.legend(loc="upper right")
    plt.show()


slope, start = jax.jit(jax.grad(valley)), jnp.array([-10.0, 1.0])
paths = {}
for rate in [0.0201, 0.005]:
    points = paths[f"descent at rate {rate}"] = [start]
    for _ in range(40):
        points.append(points[-1] - rate * slope(points[-1]))
plot_paths(paths)

# %% [markdown]
r"""
Neither. The small rate crawls along the floor. The larger one already bounces higher up the walls
at every step. One rate can't suit both directions, and a real model has millions of directions.

**Adam** gives each number a step size of its own. It keeps two running averages, which start at 0:
$m$ of the gradient $g$, and $v$ of its square. At step $t = 1, 2, \dots$ each entry gets:

$$m \leftarrow \beta_1 m + (1 - \beta_1)\, g \qquad v \leftarrow \beta_2 v + (1 - \beta_2)\, g^2$$

$$\hat m = \frac{m}{1 - \beta_1^t} \qquad \hat v = \frac{v}{1 - \beta_2^t} \qquad
\text{update} = -\text{rate} \cdot \frac{\hat m}{\sqrt{\hat v} + \epsilon}$$

- $m$ is **momentum**. Bounces cancel out in it, and a steady direction remains.
- Dividing by $\sqrt{\hat v}$ cancels the gradient's size, so a steep direction and a flat one both
  move by about `rate`. The tiny $\epsilon$ keeps that from dividing by 0.
- The hats are the **bias correction**. With $\beta_2 = 0.999$, the first $v$ is only $0.001 g^2$,
  because it started at 0. Dividing by $1 - 0.999^1$ restores it to $g^2$.
"""

# %% exercise="adam_update"

# %% [markdown]
"""
## 4. The optax protocol

Every optax optimiser is a pair of pure functions, which work on any pytree:

- `optimizer.init(params)` returns the **state**: its memory, such as Adam's `m`, `v` and `t`.
- `optimizer.update(grads, state, params)` returns the updates, and the *new* state.

Then `optax.apply_updates(params, updates)` returns the sum of the two trees, as the minus sign is
already in the updates. Nothing changes in place, so carrying the state along is your job.
"""

# %%
adam = optax.adam(0.4)
state, points = adam.init(start), [start]
for _ in range(40):
    updates, state = adam.update(slope(points[-1]), state, points[-1])
    points.append(optax.apply_updates(points[-1], updates))
plot_paths({**paths, "Adam at rate 0.4": points})

if jt.passed("adam_update"):
    point, m, v = start, jnp.zeros(2), jnp.zeros(2)
    for t in range(1, 41):
        update, m, v = adam_update(slope(point), m, v, t, 0.4, 0.9, 0.999, 1e-8)
        point = point + update
    print("Yours agrees:", jnp.allclose(point, points[-1], atol=1e-3))

# %% [markdown]
"""
Adam travels the length of the valley, and its momentum carries it a little past the goal.

Back to the speller, this time with sensible first weights. **Predict:** how many numbers does
Adam's state hold, compared with the model? Open `mu` and `nu`, which are optax's names for `m` and
`v`.
"""

# %%
model = Speller(arrays[0], nn.Linear.init(24, 32, keys[1]), nn.Linear.init(32, 27, keys[3], std=0))
state = optax.adam(0.01).init(model)
print(jt.count_params(model), "in the model, and", jt.count_params(state), "in the state")
jt.show(state)

# %% [markdown]
"""
Twice as many, and each average is itself a `Speller`. With the gradient, training holds four copies
of a model. That is one reason why it takes so much more memory than running one.
"""

# %% exercise="optax_step"

# %% [markdown]
"""
Compile that step, and the training loop is three lines. The loss function and the optimiser are not
arrays, so the jitted function closes over them. Here they race, each at the same rate.
"""


# %%
def fit(model, optimizer, steps=150):
    step = jax.jit(lambda model, state: optax_step(model, state, batch, spelling_loss, optimizer))
    state, losses = optimizer.init(model), []
    for _ in range(steps):
        model, state, loss = step(model, state)
        losses.append(loss)
    return model, losses


if jt.passed("optax_step"):
    curves = {"descent": fit(model, optax.sgd(0.01))[1], "Adam": fit(model, optax.adam(0.01))[1]}
    plot_curves(curves, "loss")

# %% [markdown]
r"""
Both start at 3.30. Plain descent would do better at a larger rate, but you would have to search for
it, and again for each new model. Adam's rate is the distance that a weight moves, which is far
easier to guess.

## 5. The recipe

Language models add three things to Adam. `optax.chain(a, b)` joins optimisers into one, in which
the gradients pass through `a`, and its output through `b`.

**Clipping.** Now and then a strange batch gives a huge gradient. `optax.clip_by_global_norm(1.0)`
takes all the leaves as one long vector, and shrinks it to length 1 if it is longer. Every leaf
shrinks by the same factor, so the direction is kept.

**Predict:** the gradient is a steady 1, but for one spike of 1,000. Does it matter whether we clip
before Adam or after it?
"""

# %%
clip, adam, curves = optax.clip_by_global_norm(1.0), optax.adam(0.1), {}
for name, optimizer in {
    "clip, then Adam": optax.chain(clip, adam),
    "Adam, then clip": optax.chain(adam, clip),
}.items():
    state, update, curves[name] = optimizer.init(jnp.zeros(())), jax.jit(optimizer.update), []
    for step in range(100):
        change, state = update(jnp.array(1000.0 if step == 20 else 1.0), state)
        curves[name].append(-change)
plot_curves(curves, "size of the update")

# %% [markdown]
r"""
It does. Once the spike's square is in $v$, Adam divides by it for thousands of steps, and learning
nearly stops. Clipping afterwards is too late.

**Weight decay** pulls the weights gently toward 0, so that only those which earn their size keep
it. `optax.adamw` is Adam with $-\text{rate} \cdot \text{decay} \cdot w$ added to each update. It is
meant for matrices: a bias only shifts the output, and there is little to gain by shrinking it.
`mask=` takes a function, which is given the whole tree of parameters. It returns a tree of
booleans, with `True` where to decay.

**Predict:** with a gradient of zero, what are the updates?
"""

# %%
params = {"a": jnp.array(5.0), "b": jnp.array(5.0)}
adamw = optax.adamw(0.1, weight_decay=0.2, mask=lambda params: {"a": True, "b": False})
updates, _ = adamw.update(jax.tree.map(jnp.zeros_like, params), adamw.init(params), params)
print({name: f"{update:z.2f}" for name, update in jax.tree.map(float, updates).items()})

# %% [markdown]
"""
`a` moves by -0.1 × 0.2 × 5 even so. That is why `update` needs to be given the parameters.

A **schedule** is a function from the step number to a rate, and can stand wherever a rate does. The
usual one *warms up* from 0, while Adam's averages rest on only a few gradients. Then it falls along
a cosine, so that the last steps are small enough to settle.
"""

# %%
schedule = optax.warmup_cosine_decay_schedule(
    init_value=0.0, peak_value=0.03, warmup_steps=15, decay_steps=150
)  # despite its name, decay_steps is the whole run, with the warm-up
plot_curves({"warm-up, then cosine": schedule(jnp.arange(150))}, "rate")

# %% exercise="adamw_recipe"

# %% [markdown]
"""
Put it all together: your optimiser, in your training step. Then give the model three letters of
each month, and let it write its likeliest next letter until it reaches a full stop.
"""

# %%
if jt.passed("optax_step", "adamw_recipe"):
    trained, losses = fit(model, adamw_recipe(peak=0.03, warmup=15, steps=150, decay=0.1))
    print(f"loss: {losses[0]:.3f} → {losses[-1]:.3f}")

    guess = jax.jit(lambda model, window: model(window).argmax())
    for month in months.split():
        word = month[:3]
        while not word.endswith(".") and len(word) < 12:
            word += letters[
                guess(trained, jnp.array([letters.index(letter) for letter in word[-3:]]))
            ]
        print(word, end=" ")

# %% [markdown]
"""
That is a language model, if a tiny one that has learned its text by heart. `jt.train` uses the same
recipe, and so, with other numbers, did GPT-3.

## What you can do now

- Compute cross-entropy from logits, leave out the padding, and check the first loss.
- Say what each of Adam's averages is for, and what they cost in memory.
- Write a training step with `update` and `apply_updates`, and carry the state.
- Chain clipping, AdamW and a schedule, in the right order.

To read next: [Adam](https://arxiv.org/abs/1412.6980) (Kingma and Ba, 2014);
[Decoupled Weight Decay Regularization](https://arxiv.org/abs/1711.05101) (Loshchilov and Hutter,
2017), the source of AdamW; [the optax documentation](https://optax.readthedocs.io); and Karpathy's
[A Recipe for Training Neural Networks](https://karpathy.github.io/2019/04/25/recipe/).

Next: [15 · Effects and handlers](15-effects.ipynb), for layers that need random keys or state. Or
go straight on toward the transformer, with [17 · Tokens](17-tokens.ipynb).
"""

# %%
jt.progress()
