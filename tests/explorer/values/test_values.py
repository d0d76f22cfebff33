import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor.explorer.values import chunks
from tests.explorer.asking import ask, reply, tile

ROOT = {"kind": "node", "row": ""}


def describe(array):
    return ask(jt.show(array), "describe", source=ROOT)


def sharded(array, *spec):
    return jax.device_put(array, jax.NamedSharding(jax.make_mesh((2,), ("data",)), jax.P(*spec)))


@pytest.mark.parametrize("chunk_size", [2**22, 7])
@pytest.mark.parametrize("convert", [jnp.asarray, np.asarray, lambda x: sharded(x, None, "data")])
def test_statistics_match_numpy_on_the_finite_values(convert, chunk_size, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", chunk_size)
    finite = np.random.default_rng(0).normal(3e20, 1e20, 989).astype(np.float32)
    odd = np.float32([*[np.nan] * 9, np.inf, np.inf])
    values = describe(convert(np.hstack([odd, finite]).reshape(10, 100)))
    wide = finite.astype(float)
    expected = {"mean": wide.mean(), "std": wide.std(), "min": wide.min(), "max": wide.max()}
    counts = {"nan": 9, "inf": 2, "zeros": 0, "size": 1000}
    assert values["statistics"] == pytest.approx(expected | counts, rel=1e-5)
    assert values["histogram"] == np.histogram(wide, 41)[0].tolist()


def test_masked_scores_at_the_end_of_the_range_do_not_overflow():
    lowest = float(jnp.finfo(jnp.float32).min)
    statistics = describe(jnp.array([lowest, 0.0]))["statistics"]
    assert (statistics["mean"], statistics["std"]) == pytest.approx((lowest / 2, -lowest / 2))


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float8_e4m3fn", "int4", "int32", "bool", "complex64", "uint8"]
)
@pytest.mark.parametrize("convert", [jnp.asarray, np.asarray])
def test_every_dtype_can_be_inspected(dtype, convert):
    assert describe(convert(jnp.ones((), dtype)))["statistics"]["mean"] == 1
    view = jt.show(convert(jnp.ones((2, 3, 4), dtype)))
    assert ask(view, "describe", source=ROOT)["statistics"]["mean"] == 1
    assert tile(view, ROOT, [1, 0, 0], 1, 2).tolist() == np.ones((3, 4)).tolist()
    assert ask(view, "check") and "treescope" in ask(view, "treescope", source=ROOT)


@pytest.mark.parametrize("convert", [jnp.asarray, np.asarray, lambda x: sharded(x, "data")])
def test_a_tile_holds_the_exact_values_of_any_two_axes(convert):
    array = 2**30 + np.arange(300 * 3 * 400, dtype=np.int32).reshape(300, 3, 400)
    view = jt.show(convert(array))
    np.testing.assert_array_equal(tile(view, ROOT, [128, 2, 384], 0, 2), array[128:256, 2, 384:])
    np.testing.assert_array_equal(
        tile(view, ROOT, [0, 1, 0], 2, 0, (4, 2)), array[:256:2, 1, ::4].T
    )
    np.testing.assert_array_equal(tile(view, ROOT, [7, 0, 9], -1, 1), array[None, 7, :, 9])
    wrong = reply(view, "tiles", source=ROOT, starts=[[300, 0, 0]], down=0, across=1, stride=[1, 1])
    assert "not an index" in wrong["error"]


def test_a_large_sharded_array_says_which_device_holds_what():
    array = sharded(jnp.ones((2048, 2048)), None, "data")
    values = describe(array)
    first, second = map(str, jax.devices())
    assert values["statistics"]["mean"] == 1 and values["shards"] == [
        {"spans": [[0, 2048], [0, 1024]], "devices": [first]},
        {"spans": [[0, 2048], [1024, 2048]], "devices": [second]},
    ]
    assert "treescope" in ask(jt.show(array), "treescope", source=ROOT)
    copies = describe(sharded(jnp.ones(6)))
    assert copies["shards"] == [{"spans": [[0, 6]], "devices": [first, second]}]
    assert sum(copies["histogram"]) == 6


def test_only_nan_has_no_statistics_and_a_typed_key_shows_its_words():
    statistics = describe(jnp.full(3, jnp.nan))["statistics"]
    assert (statistics["mean"], statistics["nan"]) == (None, 3)
    assert tile(jt.show(jax.random.key(7)), ROOT, [0], -1, 0).tolist() == [[0, 7]]


def test_an_array_without_values_says_why():
    donated = jnp.ones(3)
    jax.jit(jnp.negative, donate_argnums=0)(donated)
    for array, reason in [
        (donated, "donated"),
        (jnp.ones((0, 3)), "empty"),
        (jax.ShapeDtypeStruct((2,), jnp.float32), "no values"),
        (np.array(["a"]), "not hold numbers"),
    ]:
        view = jt.show(array)
        assert reason in ask(view, "describe", source=ROOT)["note"]
        assert ask(view, "check") and ask(view, "inspect", rows=[""])["edits"] == []
