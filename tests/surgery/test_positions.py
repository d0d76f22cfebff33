"""Tests how a `positions` argument is read."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor.surgery.positions import one_position_each, position_mask, take_position


def random_entry(rng, length):
    def end():
        return None if rng.random() < 0.3 else int(rng.integers(-length - 2, length + 3))

    kind = rng.integers(3)
    if kind == 0:
        return int(rng.integers(-length, length))
    if kind == 1:
        return rng.integers(-length, length, rng.integers(4)).tolist()
    return slice(end(), end(), int(rng.integers(1, 4)))


def test_a_mask_is_what_numpy_indexing_chooses():
    rng = np.random.default_rng(0)
    for _ in range(200):
        entries = [random_entry(rng, 6) for _ in range(3)]
        expected = np.zeros((3, 6), bool)
        for row, entry in zip(expected, entries, strict=True):
            row[entry] = True
        assert (np.asarray(position_mask(jt.per_prompt(entries), (3, 6))) == expected).all()
        if entries[0] != []:
            assert (np.asarray(position_mask(entries[0], (3, 6))) == expected[0]).all()


def test_with_a_padding_mask_positions_count_only_real_tokens():
    rng = np.random.default_rng(1)
    is_real = np.array([[0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0], [0, 1, 1, 1, 1, 0]], bool)
    for _ in range(200):
        entries = [random_entry(rng, 4) for _ in range(3)]
        mask = np.asarray(position_mask(jt.per_prompt(entries, is_real), (3, 6)))
        for row, real, entry in zip(mask, is_real, entries, strict=True):
            alone = np.zeros(4, bool)
            alone[entry] = True
            assert (row[real] == alone).all()


def test_one_position_is_taken_from_each_prompt():
    logits = np.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5)  # [patch, batch, seq, vocab]
    indices = one_position_each(jt.per_prompt(jnp.array([0, -1, 2])), (3, 4))
    assert (take_position(logits, indices, -2) == logits[:, [0, 1, 2], [0, 3, 2]]).all()
    assert (take_position(logits, one_position_each(-1, (3, 4)), -2) == logits[:, :, -1]).all()
    assert (take_position(logits[0, 0], one_position_each(1, (4,)), -2) == logits[0, 0, 1]).all()


@pytest.mark.parametrize(
    ("read", "error", "message"),
    [
        (lambda: position_mask([[1], [2]], (2, 4)), TypeError, r"positions=jt.per_prompt\("),
        (lambda: position_mask(np.ones((2, 1), int), (2, 4)), TypeError, "jt.per_prompt"),
        (lambda: position_mask([True, False], (2, 2)), TypeError, "boolean array"),
        (lambda: position_mask([], (2, 2)), TypeError, "is empty"),
        (lambda: position_mask(1.0, (2, 2)), TypeError, "takes an integer"),
        (lambda: position_mask(slice(0.5), (2, 2)), TypeError, "integers or None"),
        (lambda: position_mask(slice(None, None, -1), (2, 2)), ValueError, "step of 1 or more"),
        (lambda: position_mask(np.ones(3, bool), (3, 4)), ValueError, r"the shape \(3,\)"),
        (lambda: position_mask(jt.per_prompt([1]), (2, 4)), ValueError, "is for 1 prompt,"),
        (lambda: position_mask(jt.per_prompt([1, 2]), (4,)), ValueError, "is for 2 prompts"),
        (lambda: position_mask(jt.per_prompt([1, 4]), (2, 4)), IndexError, "from -4 to 3"),
        (lambda: one_position_each([1, 2], (2, 4), "at"), ValueError, r"at=jt.per_prompt\("),
        (lambda: one_position_each([1, 1], (2, 4)), ValueError, "one position in each"),
        (lambda: one_position_each(jt.per_prompt([1, []]), (2, 4)), ValueError, "one position"),
        (lambda: jt.per_prompt(3), TypeError, "one entry for each prompt"),
        (lambda: jt.per_prompt(np.ones((2, 4), bool)), TypeError, "needs no jt.per_prompt"),
        (lambda: jt.per_prompt([0, 1], [[1, 1], [0, 1]]), IndexError, "1 has 1 real token,"),
        (lambda: jt.per_prompt([0], [[1, 0, 1]]), ValueError, "unbroken"),
        (lambda: jt.per_prompt([0], [[5, 6, 7]]), ValueError, "must be a boolean array"),
        (lambda: jax.jit(jt.per_prompt)(jnp.arange(2)), TypeError, "must be a boolean array"),
    ],
)
def test_positions_that_are_wrong_or_ambiguous_are_refused(read, error, message):
    with pytest.raises(error, match=message):
        read()


def test_positions_are_checked_under_jit_too():
    masked = jax.jit(lambda positions: position_mask(positions, (2, 3)))
    assert masked(jt.per_prompt([0, 2])).tolist() == [[True, False, False], [False, False, True]]
    with pytest.raises(IndexError, match="position 3"):
        masked(jt.per_prompt([0, 3]))


def test_a_mask_of_integers_is_not_read_as_positions():
    with pytest.raises(TypeError, match="look like a mask"):
        position_mask(np.array([0, 0, 1, 0]), (4,))
    assert position_mask(np.array([1, 0]), (3,)).tolist() == [True, True, False]
    assert one_position_each(jt.per_prompt(np.array([0, 1, 1])), (3, 2)).tolist() == [0, 1, 1]
