# %% [markdown]
"""
# 28 · From PyTorch

**My PyTorch model calls `grid_sample`, and JAX has no such function. How do I port the model, and
how would I know that the port is right?**

A port has three parts: the operations that JAX lacks, the containers, and the weights. A mistake in
any of them tends to give plausible numbers and no error. You will write `affine_grid` and
`grid_sample`, carry a tree and a `state_dict` across, and train the result: a **spatial
transformer**, which learns to straighten a crooked picture.

You need [03 · Pytrees](03-pytrees.ipynb), [04 · Gradients](04-gradients.ipynb),
[08 · Named axes and einsum](08-einsum.ipynb), [13 · Models as pytrees](13-models-as-pytrees.ipynb)
and [14 · Training with optax](14-optax.ipynb). With PyTorch installed, each part is compared with
the original. The exercises work without it. Allow 60 minutes, and 15 more for the optional
section 4.
"""

# %%
import collections
import itertools

import ipywidgets
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from IPython.display import display

import jaxtutor as jt
from jaxtutor import nn  # noqa: F401 (an exercise uses it)


def plot_rows(rows):
    """Draws {label: images[batch, 1, height, width]}, with a row for each label."""
    count = len(next(iter(rows.values())))
    size = (1.15 * count + 0.5, 1.25 * len(rows))
    _, axes = plt.subplots(len(rows), count, figsize=size, squeeze=False)
    for row, (label, images) in zip(axes, rows.items(), strict=True):
        for ax, image in zip(row, images, strict=True):
            ax.imshow(image[0], cmap="Blues", vmin=0, vmax=1)
            ax.set(xticks=[], yticks=[])
        row[0].set_ylabel(label)
    plt.show()


jt.explain_errors()

# %% [markdown]
"""
## 1. Where each pixel looks

Here is the job. Each picture is a letter F that has been turned, scaled and shifted. We want a
network that undoes this, and is never told the angles. Images keep PyTorch's layout,
`(batch, channels, height, width)`.
"""


# %%
def draw_letters(count, crooked=1.0, seed=0):
    rng = np.random.default_rng(seed)
    angle, zoom, dx, dy = crooked * rng.uniform(-1, 1, (4, count, 1, 1, 1))
    x, y = np.meshgrid(np.linspace(-1, 1, 24), np.linspace(-1, 1, 24))
    point = (x + 0.2 * dx + 1j * (y + 0.2 * dy)) * np.exp(0.2 * zoom + 0.7j * angle)
    strokes = [(-0.3, -0.3, -0.55, 0.55), (-0.3, 0.35, -0.55, -0.55), (-0.3, 0.2, 0.0, 0.0)]
    nearest = [point.real.clip(*box[:2]) + 1j * point.imag.clip(*box[2:]) for box in strokes]
    distance = abs(point - np.array(nearest)).min(axis=0)
    return np.exp(-((distance / 0.15) ** 2)).astype(np.float32)


upright, letters = draw_letters(1, crooked=0), draw_letters(6)
plot_rows({"given": letters, "wanted": upright.repeat(6, axis=0)})

# %% [markdown]
"""
To warp an image, work backwards. For each pixel of the *output*, compute the point of the input
that it should show, and read the input there. `affine_grid` does the first half and `grid_sample`
the second.

A point is `(x, y)`, with `x` along the width and `y` down the height, and both run from -1 to 1.
But a pixel is a small square. Is -1 the centre of the first pixel, or its outer edge? PyTorch
offers both, and its default is `False`:

| `align_corners` | -1 and 1 are | the centre of pixel `i` of `n` | for `n = 4` |
|---|---|---|---|
| `True` | the outer pixels' centres | `(2i + 1 - n) / (n - 1)` | -1, -1/3, 1/3, 1 |
| `False` | the image's edges | `(2i + 1 - n) / n` | -3/4, -1/4, 1/4, 3/4 |

An affine map is a matrix `theta` of shape `(2, 3)`, which multiplies `(x, y, 1)`. Its last column
is a shift. **Predict:** this `theta` halves every coordinate. Will the letter shrink or grow?
"""

# %%
theta = jnp.array([[0.5, 0.0, 0.0], [0.0, 0.5, 0.0]])
print("the output's corner (1, 1) shows the input at", theta @ jnp.array([1.0, 1.0, 1.0]))

# %% [markdown]
"""
It grows: the whole output is filled from the middle of the input. `theta` says where to look, which
is the inverse of how the picture moves.
"""

# %% exercise="affine_grid"

# %% [markdown]
"""
## 2. Off the edge

A grid may point outside the image, and `padding_mode` says what is found there: `"zeros"`, the
nearest `"border"` pixel, or a `"reflection"`, as between two mirrors that stand at -1 and 1.

The last two only move the point, and a clip will do part of that. **Predict:** what is the slope of
a clip to between 0 and 3, at exactly 0?
"""

# %%
positions = jnp.array([-1.0, 0.0, 1.0, 3.0])
print("JAX:", jax.grad(lambda x: jnp.clip(x, 0, 3).sum())(positions))

# %% [markdown]
"""
A half. A corner has no one slope, so each library makes a choice, and PyTorch's `grid_sample`
chooses 0. This is no rare case: a spatial transformer often starts at the identity, where with
`align_corners` the whole rim of the grid lies on a limit. **A port can match in every value and
still train differently**, so the checks here compare gradients too.

To choose a slope yourself, use `jnp.where`. It passes the gradient only to the side that it picks,
so `jnp.where(x <= 0, 0, x)` has a slope of 0 at 0, and `jnp.where(x < 0, 0, x)` a slope of 1.
"""

# %% exercise="source_pixel"

# %%
if jt.passed("source_pixel"):
    coords = jnp.linspace(-4, 4, 401)
    plt.figure(figsize=(7, 2.6))
    for padding, style in [("zeros", ":"), ("border", "--"), ("reflection", "-")]:
        plt.plot(coords, source_pixel(coords, 4, padding, False), style, label=padding)
    plt.axhspan(-0.5, 3.5, color="0.93")
    plt.xlabel("coordinate")
    plt.ylabel("position among 4 pixels")
    plt.legend()
    plt.show()

# %% [markdown]
r"""
## 3. Between the pixels

A position such as 2.1 falls between two pixels. `"nearest"` takes pixel 2. `"bilinear"` takes 0.9
of pixel 2 and 0.1 of pixel 3, and does the same down the other axis, so it blends four pixels. With
$a = y - \lfloor y \rfloor$ and $b = x - \lfloor x \rfloor$, their weights are:

| | column $\lfloor x \rfloor$ | column $\lfloor x \rfloor + 1$ |
|---|---|---|
| row $\lfloor y \rfloor$ | $(1 - a)(1 - b)$ | $(1 - a)\,b$ |
| row $\lfloor y \rfloor + 1$ | $a\,(1 - b)$ | $a\,b$ |

Two details decide whether you match. **Predict** both lines: what does JAX read outside an array,
and where do the halves round to?
"""

# %%
row = jnp.array([10, 20, 30])
print("pixels -1 and 3:", row[jnp.array([-1, 3])])
print("0.5, 1.5 and 2.5:", jnp.round(jnp.array([0.5, 1.5, 2.5])))

# %% [markdown]
"""
Neither index is an error, and neither gives 0. A negative one counts from the end, and a large one
is clamped, so the zeros are yours to put in. Halves go to the even neighbour, as they do in
PyTorch's `"nearest"`. `floor(x + 0.5)` would not.
"""

# %% exercise="grid_sample"

# %%
if jt.passed("affine_grid", "source_pixel", "grid_sample"):
    turns = np.linspace(0, 1.5, 6)
    thetas = 2.2 * np.array(
        [[[np.cos(a), -np.sin(a), 0], [np.sin(a), np.cos(a), 0]] for a in turns]
    )
    patch = upright[:, :, 4:16, 7:19].repeat(6, axis=0)  # cropped, so that ink meets the edge
    grid = affine_grid(jnp.asarray(thetas), (6, 1, 48, 48), False)
    sample = jax.jit(grid_sample, static_argnums=(2, 3, 4))
    plot_rows(
        {
            padding: sample(patch, grid, "bilinear", padding, False)
            for padding in ("zeros", "border", "reflection")
        }
    )

# %% [markdown]
"""
Now the test that counts: the same input through both libraries, in all 12 modes. The image is not
square, and the grid strays outside it. To compare gradients, we weight the output with random
numbers and sum it. A plain sum would treat all outputs alike, and hide a mix-up among them.
"""

# %%
has_torch = jt.installed("torch")
if has_torch:
    import torch
    import torch.nn.functional as F

if has_torch and jt.passed("affine_grid", "source_pixel", "grid_sample"):
    rng, size = np.random.default_rng(0), (2, 3, 6, 7)
    shapes = [(2, 3, 4, 5), (2, 2, 3), size]
    image, maps, weights = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    def with_jax(mode, padding, align):
        def warp(image, maps):
            return grid_sample(image, affine_grid(maps, size, align), mode, padding, align)

        result, pull_back = jax.vjp(warp, jnp.asarray(image), jnp.asarray(maps))
        return result, *pull_back(weights)

    def with_torch(mode, padding, align):
        inputs = [torch.tensor(array, requires_grad=True) for array in (image, maps)]
        grid = F.affine_grid(inputs[1], size, align)
        result = F.grid_sample(inputs[0], grid, mode, padding, align)
        return result.detach(), *torch.autograd.grad(result, inputs, torch.tensor(weights))

    print(f"{'largest difference in':28}{'value':>9}{'d/d image':>11}{'d/d theta':>11}")
    paddings = ["zeros", "border", "reflection"]
    for setting in itertools.product(["bilinear", "nearest"], paddings, [False, True]):
        with jax.default_matmul_precision("highest"):
            pairs = list(zip(with_jax(*setting), with_torch(*setting), strict=True))
        gaps = [abs(np.asarray(yours) - theirs.numpy()).max() for yours, theirs in pairs]
        print("{:9}{:11}{!s:6}".format(*setting), *(f"{gap:10.0e}" for gap in gaps))
        for yours, theirs in pairs:
            np.testing.assert_allclose(yours, theirs.numpy(), rtol=1e-4, atol=2e-4)

# %% [markdown]
"""
## 4. Optional: two registries

PyTorch has pytrees too, which `torch.compile` and `torch.export` use to take arguments apart. It is
tempting to flatten with one library and unflatten with the other.

**Predict:** how many leaves does JAX find here, and in what order?
"""

# %%
tree = {"weight": 1, "bias": 2, "gap": None, "past": collections.deque([3, 4])}
print("JAX:    ", jax.tree.leaves(tree))
if has_torch:
    from torch.utils import _pytree as torch_tree

    print("PyTorch:", torch_tree.tree_leaves(tree))

# %% [markdown]
"""
JAX finds three, and PyTorch five: `[1, 2, None, 3, 4]`. Each library keeps its own **registry**, a
table of the types that it opens, and they disagree even on Python's own:

| | JAX | PyTorch |
|---|---|---|
| the order of a `dict` | sorted by key | as inserted |
| `None` | an empty container | a leaf |
| `collections.deque` | a leaf | a container |
| `register_pytree_node` is in | `jax.tree_util` | `torch.utils._pytree` |
| the function that rebuilds a node takes | `(static, children)` | `(children, static)` |
| a model | a container of its arrays, if it is one of our layers | one leaf: use `state_dict()` |

Registering a class with one library tells the other nothing:
"""


# %%
class Pair:
    def __init__(self, first, second):
        self.first, self.second = first, second

    def __repr__(self):
        return f"Pair({self.first}, {self.second})"


def take_apart(pair):
    return [pair.first, pair.second], None


jax.tree_util.register_pytree_node(Pair, take_apart, lambda _, children: Pair(*children))
print("JAX:            ", jax.tree.leaves(Pair(1, 2)))
if has_torch:
    print("PyTorch, before:", torch_tree.tree_leaves(Pair(1, 2)))
    torch_tree.register_pytree_node(Pair, take_apart, lambda children, _: Pair(*children))
    print("PyTorch, after: ", torch_tree.tree_leaves(Pair(1, 2)))

# %% [markdown]
"""
The order of a dict is the dangerous one. Unflatten PyTorch's leaves with JAX, and a layer's
`weight` and `bias` change places. In a norm they have the same shape, so nothing complains.
"""

# %% exercise="from_torch_leaves"

# %%
if has_torch and jt.passed("from_torch_leaves"):
    theirs = torch_tree.tree_map_only(int, torch.tensor, tree)
    leaves = torch_tree.tree_leaves(
        torch_tree.tree_map_only(torch.Tensor, torch.Tensor.numpy, theirs)
    )
    yours = jax.tree.map(int, from_torch_leaves(theirs, leaves))
    print(yours)
    assert yours == {**tree, "past": [3, 4]}

# %% [markdown]
"""
## 5. The weights

The network of a spatial transformer is its **locator**, which looks at an image and returns the six
numbers of `theta`. Here is one in PyTorch, with its `state_dict`. We draw its weights with NumPy,
so that they are the same with or without PyTorch. The bias of `head` starts it near the identity.
"""

# %%
rng = np.random.default_rng(0)
state = {
    "conv.weight": rng.normal(0, 0.2, (8, 1, 6, 6)),
    "conv.bias": rng.normal(0, 0.1, 8),
    "norm.weight": rng.uniform(0.8, 1.2, 8),
    "norm.bias": rng.normal(0, 0.1, 8),
    "norm.running_mean": rng.normal(0, 0.1, 8),
    "norm.running_var": rng.uniform(0.2, 0.4, 8),
    "hidden.weight": rng.normal(0, 0.05, (32, 8 * 7 * 7)),
    "hidden.bias": rng.normal(0, 0.1, 32),
    "head.weight": rng.normal(0, 0.01, (6, 32)),
    "head.bias": np.array([1, 0, 0, 0, 1, 0]),
}
state = {name: array.astype(np.float32) for name, array in state.items()}
state["norm.num_batches_tracked"] = np.array(100)

if has_torch:
    parts = collections.OrderedDict(
        conv=torch.nn.Conv2d(1, 8, kernel_size=6, stride=3),
        norm=torch.nn.BatchNorm2d(8),
        relu=torch.nn.ReLU(),
        flatten=torch.nn.Flatten(),
        hidden=torch.nn.Linear(8 * 7 * 7, 32),
        hidden_relu=torch.nn.ReLU(),
        head=torch.nn.Linear(32, 6),
    )
    module = torch.nn.Sequential(parts).eval()
    module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    # With a model of your own, this is the line to start from. The copy keeps the two apart.
    state = {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}

for name, array in state.items():
    print(f"{name:26}{array.dtype!s:9}{array.shape}")

# %% [markdown]
"""
Names are safer than positions, but the arrays under them may need rearranging. The layers in the
next exercise use the layouts that Flax and Haiku do:

| | PyTorch | here |
|---|---|---|
| a linear weight | `(out, in)` | `(in, out)` |
| a convolution's kernel | `(out, in, height, width)` | `(height, width, in, out)` |
| activations | `(batch, channels, height, width)` | `(batch, height, width, channels)` |

The last row is not about a weight, yet it changes one. **Predict:** two channels, `a` and `b`, of
three pixels are flattened for a linear layer. Do both layouts give it the same vector?
"""

# %%
features = np.array([["a0", "a1", "a2"], ["b0", "b1", "b2"]])
print("channels first:", *features.ravel())
print("channels last: ", *features.T.ravel())

# %% [markdown]
"""
The same length, and another order. The layer after a flatten needs its inputs reordered to match,
and no shape will tell you so.
"""

# %% exercise="port_locator"

# %% [markdown]
"""
Compare the outputs first, and then look at the two models side by side. On the left is PyTorch's
module, or its `state_dict` if PyTorch is missing. On the right is your port.

- Open `conv` in each, and compare the shapes.
- Open `norm` in each. A `state_dict` mixes **parameters**, which are trained, with **buffers**,
  which are not. In your port, all of them are plain leaves, and `jax.grad` would train every one.
"""

# %%
if jt.passed("port_locator"):
    locator = port_locator(state)
    with jax.default_matmul_precision("highest"):
        yours = np.asarray(locator(jnp.asarray(letters)))
    print("yours:  ", yours[0].round(4))
    if has_torch:
        theirs = module(torch.tensor(letters)).detach().numpy()
        print("PyTorch:", theirs[0].round(4))
        np.testing.assert_allclose(yours, theirs, atol=1e-5)

    original, view = jt.show(module if has_torch else state), jt.show(locator, letters)
    halves = ipywidgets.Layout(grid_template_columns="repeat(2, minmax(0, 1fr))", grid_gap="8px")
    display(ipywidgets.GridBox([original, view], layout=halves))

# %% exercise="freeze_buffers"

# %% [markdown]
"""
## 6. Train it

Now all the parts meet. The locator gives `theta`, your `affine_grid` and `grid_sample` warp the
image, and the loss is the squared difference from the upright letter. The only way for a gradient
to reach the locator is through the grid.

**Predict:** we train once with `"bilinear"` and once with `"nearest"`. How will each do?
"""

# %%
trained = {}
if jt.passed("affine_grid", "source_pixel", "grid_sample", "port_locator", "freeze_buffers"):
    batches = draw_letters(400 * 16, seed=1).reshape(400, 16, 1, 24, 24)
    optimizer = optax.adam(1e-3)

    def straighten(locator, images, mode="bilinear"):
        grid = affine_grid(locator(images).reshape(-1, 2, 3), images.shape, False)
        return grid_sample(images, grid, mode, "zeros", False)

    def train(locator, mode):
        def loss(locator, images):
            return jnp.mean((straighten(locator, images, mode) - upright) ** 2)

        @jax.jit
        def step(locator, moments, images):
            value, grads = jax.value_and_grad(loss)(locator, images)
            updates, moments = optimizer.update(grads, moments)
            return optax.apply_updates(locator, updates), moments, value

        moments, losses = optimizer.init(locator), []
        for images in batches:
            locator, moments, value = step(locator, moments, images)
            losses.append(value)
        return locator, np.array(losses)

    for mode in ["bilinear", "nearest"]:
        with jax.default_matmul_precision("highest"):
            trained[mode] = _, losses = train(freeze_buffers(port_locator(state)), mode)
        print(
            f"{mode:9} first 20 steps {losses[:20].mean():.4f}, last 20 {losses[-20:].mean():.4f}"
        )

    straightened = jax.jit(straighten)(trained["bilinear"][0], letters)
    plot_rows({"unseen": letters, "straightened": straightened})
    assert jnp.mean((straightened - upright) ** 2) < np.mean((letters - upright) ** 2) / 10

# %% [markdown]
"""
With `"bilinear"` it straightens letters that it has never seen. With `"nearest"` it learns nothing:
a small move of the grid reads the same pixels, so the gradient is exactly zero.

The last test of a port is the whole training run. We give PyTorch the same weights, batches and
optimiser. Its module stays in `eval()` mode, so that its running statistics are fixed like yours.
"""

# %%
if has_torch and trained:
    module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    adam, torch_losses = torch.optim.Adam(module.parameters(), lr=1e-3), []
    for images in torch.tensor(batches):
        grid = F.affine_grid(module(images).reshape(-1, 2, 3), images.shape, align_corners=False)
        value = (
            (F.grid_sample(images, grid, align_corners=False) - torch.tensor(upright))
            .square()
            .mean()
        )
        adam.zero_grad()
        value.backward()
        adam.step()
        torch_losses.append(value.item())

    losses = trained["bilinear"][1]
    plt.figure(figsize=(7, 2.6))
    plt.semilogy(torch_losses, linewidth=3, color="0.75", label="PyTorch")
    plt.semilogy(losses, linewidth=1, label="yours")
    plt.xlabel("step")
    plt.ylabel("loss")
    plt.legend()
    plt.show()
    print(f"step 10: yours {losses[9]:.6f}, PyTorch {torch_losses[9]:.6f}")
    print(f"last 20: yours {losses[-20:].mean():.6f}, PyTorch {np.mean(torch_losses[-20:]):.6f}")
    np.testing.assert_allclose(losses[:10], torch_losses[:10], rtol=1e-3)
    np.testing.assert_allclose(losses[-20:].mean(), np.mean(torch_losses[-20:]), rtol=0.3)

# %% [markdown]
"""
The early steps should agree closely. Later, training can magnify a difference in rounding, so ask
only that the two runs end alike.

## What you can do now

- Write an operation that JAX lacks, and test it against the original in value **and** gradient, on
  the edges, at ties, and with axes of different sizes.
- Say what `align_corners` and each padding mode do, and why `"nearest"` can't learn where to look.
- Move a tree between two registries that disagree on dicts, `None` and which types to open.
- Port a `state_dict` by name: transpose the weights, reorder after a flatten, and freeze the
  buffers.

JAX's nearest relative of `grid_sample` is `jax.scipy.ndimage.map_coordinates`. It reads one array
at positions in pixels, so it still needs your `source_pixel` and a `vmap` over batch and channels.

To read next: [Spatial Transformer Networks](https://arxiv.org/abs/1506.02025) (Jaderberg and
others, 2015).

This is the last lesson. To port a larger model, go back to [22 · GPT-2](22-gpt2.ipynb).
"""

# %%
jt.progress()
