from statistics import pstdev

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


@pytest.mark.parametrize("chunk_size", [2**22, 7])
@pytest.mark.parametrize(
    "numbers, dtype, convert",
    [
        ([2**24 + 1, 2**24 + 2, 2**24 + 6], "int32", jnp.asarray),
        ([2**32 - 1, 2**32 - 2, 2**32 - 100], "uint32", jnp.asarray),
        ([-(2**31), 0, 2**31 - 1], "int32", jnp.asarray),
        ([2**62 + 1, 2**62 + 2, 2**62 + 50], "int64", np.asarray),
        ([-(2**63), 0, 2**63 - 1], "int64", np.asarray),
        ([2**64 - 1, 2**64 - 2, 2**64 - 9], "uint64", np.asarray),
    ],
)
def test_large_integers_are_not_rounded(numbers, dtype, convert, chunk_size, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", chunk_size)
    numbers = 5 * numbers
    view = jt.show(convert(np.array(numbers, dtype)))
    values = ask(view, "describe", source=ROOT)
    low, high = min(numbers), max(numbers)
    assert values["integerRange"] == [str(low), str(high)]
    assert values["statistics"]["mean"] == sum(numbers) / len(numbers)
    assert values["statistics"]["std"] == pytest.approx(pstdev(numbers))
    bins = [min(41 * (number - low) // (high - low), 40) for number in numbers]
    assert values["histogram"] == [bins.count(index) for index in range(41)]

    [data] = ask(view, "tiles", source=ROOT, starts=[[0]], down=-1, across=0, stride=[1, 1])
    shown = data.get("integers") or tile(view, ROOT, [0], -1, 0)[0]
    assert [int(number) for number in shown] == numbers


@pytest.mark.parametrize(
    "array, text",
    [
        (jnp.int32(16777217), "16777217"),
        (np.uint64(2**64 - 1), "18446744073709551615"),
        (jnp.float32(-jnp.inf), "-inf"),
        (jnp.float32(0.1), "0.1"),
        (jnp.float32(1000.0001), "1000.0001"),
        (jnp.bfloat16(0.1), "0.1"),
        (np.float64(1 + 2**-40), repr(1 + 2**-40)),
        (jnp.complex64(1 - 0.5j), "1-0.5j"),
        (jnp.array(True), "True"),
    ],
)
def test_a_single_number_is_written_as_it_is(array, text):
    assert describe(array)["scalar"] == text


def test_negative_infinities_are_counted_apart():
    values = describe(jnp.array([-jnp.inf, -jnp.inf, jnp.inf, 0]))
    assert (values["statistics"]["inf"], values["negativeInf"]) == (3, 2)


@pytest.mark.parametrize("chunk_size", [2**22, 500])
@pytest.mark.parametrize("convert", [jnp.asarray, np.asarray, lambda x: sharded(x, "data")])
def test_no_stride_hides_a_nan_or_an_infinity_and_each_can_be_found(
    convert, chunk_size, monkeypatch
):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", chunk_size)
    random = np.random.default_rng(0)
    array = random.normal(size=(50, 2, 70)).astype(np.float32)
    for value in 6 * [np.nan, np.inf, -np.inf]:
        array[tuple(random.integers(array.shape))] = value
    view = jt.show(convert(array))

    for down, across, (rows, columns) in [(0, 2, (2, 2)), (2, 0, (8, 4)), (0, 2, (1, 32))]:
        plane = array[3:, 1, 5:] if down == 0 else array[3:, 1, 5:].T
        whole_plane = array[:, 1] if down == 0 else array[:, 1].T
        shown = tile(view, ROOT, [3, 1, 5], down, across, (rows, columns))
        for (row, column), value in np.ndenumerate(shown):
            block = plane[row * rows :, column * columns :][:rows, :columns]
            assert np.isnan(value) == np.isnan(block).any()
            assert value == block[0, 0] if np.isfinite(block).all() else not np.isfinite(value)
        options = {"down": down, "across": across, "stride": [rows, columns]}
        [data] = ask(view, "tiles", source=ROOT, starts=[[3, 1, 5]], **options)
        for cell, origin in data["moved"]:
            np.testing.assert_equal(shown[tuple(cell)], whole_plane[tuple(origin)])

    for kind, test in [("nan", np.isnan), ("inf", np.isinf)]:
        expected = np.argwhere(test(array)).tolist()
        index = None
        for expected_index in [*expected, expected[0]]:
            index = ask(view, "locate", source=ROOT, kind=kind, after=index)
            assert index == expected_index
    assert ask(jt.show(jnp.ones(3)), "locate", source=ROOT, kind="nan", after=None) is None
