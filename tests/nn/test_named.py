import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtutor.nn import named
from tests.support import close

DATA = np.arange(24.0, dtype=np.float32).reshape(3, 4, 2)


@pytest.fixture
def x():
    return named.wrap(DATA, "seq", "head", "dim")


def test_tag_and_untag_keep_each_axis_with_its_name(x):
    assert x.sizes == {"seq": 3, "head": 4, "dim": 2}
    close(x.unwrap("dim", "seq", "head"), DATA.transpose(2, 0, 1))
    assert x.untag("seq", "dim").positional_shape == (3, 2)
    close(x.untag("seq", "dim").tag("a", "z").unwrap("a", "head", "z"), DATA)


def test_arithmetic_matches_by_name_and_not_by_position(x):
    other = named.wrap(DATA[..., 0].T, "head", "seq")
    close((1 - x * other).unwrap("seq", "head", "dim"), 1 - DATA * DATA[..., :1])
    assert (np.float32(2) * x == x + x).all()


def test_seq_and_sequence_do_not_broadcast_unless_asked():
    a, b = named.wrap(jnp.arange(3), "seq"), named.wrap(jnp.arange(3), "sequence")
    with pytest.raises(ValueError, match=r"seq 3.*sequence 3.*outer=True"):
        a + b
    outer = named.nmap(jnp.subtract, outer=True)(a, b).unwrap("seq", "sequence")
    close(outer, np.subtract.outer(range(3), range(3)))


def test_nmap_lifts_a_function_of_positional_axes(x):
    values, order = named.nmap(jax.lax.top_k)(x.untag("head"), k=1)
    close(values.tag("k").unwrap("seq", "k", "dim"), DATA[:, 3:])
    assert (order.tag("k") == 3).all()


def test_reductions_and_contraction(x):
    close(x.mean("dim", "seq").unwrap("head"), DATA.mean((0, 2)))
    close(x.argmax("head").unwrap("seq", "dim"), DATA.argmax(1))
    scores = named.dot(x, x.rename(seq="key"), "dim")
    close(scores.unwrap("head", "seq", "key"), np.einsum("qhd,khd->hqk", DATA, DATA))


def test_indexing_by_name(x):
    close(x[{"head": -1, "seq": slice(1, 3)}].unwrap("seq", "dim"), DATA[1:3, -1])
    picks = named.wrap(jnp.array([3, 0, 1]), "seq")
    close(x[{"head": picks}].unwrap("seq", "dim"), DATA[[0, 1, 2], [3, 0, 1]])
    close(x[{"head": picks.rename(seq="n")}].unwrap("seq", "n", "dim"), DATA[:, [3, 0, 1]])


@pytest.mark.parametrize("wrap", [lambda row: row, lambda row: named.wrap(row, "seq")])
def test_setting_one_head_to_a_row(wrap):
    updated = named.wrap(jnp.zeros((4, 3)), "head", "seq").at[{"head": 2}].set(wrap(jnp.arange(3)))
    assert updated.unwrap("head", "seq").tolist() == [[0] * 3, [0] * 3, [0, 1, 2], [0] * 3]


def test_adding_at_repeated_indices_adds_each(x):
    twice, expected = named.wrap(jnp.array([1, 1]), "n"), DATA.copy()
    expected[:, 1] += 20
    close(x.at[{"head": twice}].add(10).unwrap("seq", "head", "dim"), expected)


def test_named_arrays_pass_through_jit_grad_and_scan(x):
    slope = jax.jit(jax.grad(lambda x: (x * x).sum().unwrap()))(x)
    close(slope.unwrap("seq", "head", "dim"), 2 * DATA)
    start = named.wrap(jnp.zeros((4, 2)), "head", "dim")
    _, sums = jax.lax.scan(lambda total, row: (row + total,) * 2, start, x.untag("seq"))
    close(sums.tag("seq").unwrap("seq", "head", "dim"), DATA.cumsum(0))


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda x: x.sum("heads"), "no axis named 'heads'"),
        (lambda x: x[{"head": 4}], "4 is outside 'head'"),
        (lambda x: x[0], "by name"),
        (lambda x: x + jnp.ones(2), "no names"),
        (lambda x: jnp.ones(2) + x, "no names"),
        (lambda x: x + named.wrap(jnp.ones(1), "seq"), "'seq' has size 3, but 1"),
        (lambda x: x.rename(seq="head"), "different strings"),
        (lambda x: named.wrap(DATA, "seq"), "3 axes to name"),
        (lambda x: np.asarray(x), "give the order"),
        (lambda x: x.at[{"head": 0}].set(jnp.ones(2)), "part to update"),
        (lambda x: jax.vmap(lambda row: row.sum())(x), "Untag an axis"),
        (lambda x: jax.vmap(abs, out_axes=1)(x.untag("seq")).sum(), "keep it first"),
        (lambda x: named.nmap(lambda row: row * x)(x), "as an argument"),
        (lambda x: x.argmax(), "one name"),
    ],
)
def test_a_mistake_is_named(x, mistake, message):
    with pytest.raises((ValueError, IndexError, TypeError), match=message):
        mistake(x)
