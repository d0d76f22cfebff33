"""The worked solutions of lesson 28, against PyTorch itself."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtutor.course import catalog
from tests.support import import_torch

pytestmark = pytest.mark.reference

each_mode = pytest.mark.parametrize(
    "mode, padding, align",
    [*itertools.product(["bilinear", "nearest"], ["zeros", "border", "reflection"], [False, True])],
)


def solution(name):
    return catalog.find_exercise(name).answers["reference"]


def assert_same_values_and_gradients(ours, theirs, arrays, *settings):
    torch = import_torch()
    tensors = [torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in arrays]
    expected = theirs(*tensors, *settings)
    weights = np.random.default_rng(1).normal(size=expected.shape).astype(np.float32)
    slopes = torch.autograd.grad(expected, tensors, torch.tensor(weights))

    with jax.default_matmul_precision("highest"):
        result, pull_back = jax.vjp(lambda *args: ours(*args, *settings), *map(jnp.asarray, arrays))
        found = [result, *pull_back(weights)]
    for got, right in zip(found, [expected.detach(), *slopes], strict=True):
        np.testing.assert_allclose(got, right.numpy(), rtol=1e-5, atol=2e-5)


@pytest.mark.filterwarnings("ignore:Since version 1.3.0, affine_grid behavior has changed")
@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("height", [3, 1])
def test_affine_grid_matches_in_value_and_gradient(height, align):
    theta = np.random.default_rng(0).normal(size=(2, 2, 3))
    theirs = import_torch().nn.functional.affine_grid
    assert_same_values_and_gradients(
        solution("affine_grid"), theirs, [theta], (2, 1, height, 5), align
    )


@each_mode
def test_grid_sample_matches_in_value_and_gradient(mode, padding, align):
    rng = np.random.default_rng(0)
    # Eighths are exact in float32, and land on centres, ties, edges and mirrors, out to a second
    # bounce. The other image in the batch is read at points with nothing special about them.
    exact = np.stack(np.meshgrid(*[np.arange(-28, 29) / 8] * 2), axis=-1)
    grid = np.stack([exact, rng.uniform(-3.5, 3.5, exact.shape)])
    image = rng.normal(size=(2, 3, 4, 5))
    theirs = import_torch().nn.functional.grid_sample
    assert_same_values_and_gradients(
        solution("grid_sample"), theirs, [image, grid], mode, padding, align
    )


def test_a_tree_is_rebuilt_from_pytorchs_own_leaves():
    import_torch()
    from torch.utils import _pytree

    tree = {"weight": 1, "bias": 2, "gap": None, "past": collections.deque([(3, 4), 5])}
    rebuilt = solution("from_torch_leaves")(tree, _pytree.tree_leaves(tree))
    assert jax.tree.map(int, rebuilt) == {**tree, "past": [(3, 4), 5]}


def test_a_ported_state_dict_computes_what_its_module_does():
    torch = import_torch()
    torch.manual_seed(0)
    parts = collections.OrderedDict(
        conv=torch.nn.Conv2d(2, 3, kernel_size=(4, 5), stride=3),
        norm=torch.nn.BatchNorm2d(3, momentum=1.0),
        relu=torch.nn.ReLU(),
        flatten=torch.nn.Flatten(),
        hidden=torch.nn.Linear(3 * 2 * 4, 7),
        hidden_relu=torch.nn.ReLU(),
        head=torch.nn.Linear(7, 6),
    )
    module, images = torch.nn.Sequential(parts), torch.randn(5, 2, 7, 14)
    with torch.no_grad():
        module.norm.weight.normal_()
        module.norm.bias.normal_()
        module(images + 1)  # sets the running statistics
        expected = module.eval()(images)
    locator = solution("port_locator")({k: v.numpy() for k, v in module.state_dict().items()})
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(locator(jnp.asarray(images.numpy())), expected, atol=1e-5)
