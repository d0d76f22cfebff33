"""A character tokenizer.

The vocabulary is the distinct characters of `text` in **sorted** order, and a character's id is its
place in it, from 0. Return two functions, as `encode, decode`:

- `encode(string)` gives a list of ids. It will be given only characters that occur in `text`.
- `decode(ids)` gives the string back.
"""

import numpy as np

from jaxtutor import TextData
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Build the vocabulary once, from `text`. Functions that you define inside "
        "`char_tokenizer` can go on using it after it returns.",
        "`sorted(set(text))` is the vocabulary. Indexing it turns an id into a character, and a "
        "dict built with `enumerate` goes the other way.",
        "`encode` is a list comprehension over the string. `decode` is one too, inside "
        '`"".join(...)`. End with `return encode, decode`, with no brackets after either.',
    ],
    explanation="A set drops the repeats, and sorting gives an order that depends only on which "
    "characters occur, so every run gets the same ids. The list maps ids to characters, and the "
    "dict maps them back without searching. Both functions keep the one vocabulary that was built "
    "from `text`, whatever string they are given later.",
    forbidden=[TextData.from_text],
    jit=False,
)


@exercise.starter
def char_tokenizer(text):
    """Two functions, (encode, decode), for the characters of this text."""
    raise NotImplementedError


@exercise.reference
def reference(text):
    vocabulary = sorted(set(text))
    id_of = {character: index for index, character in enumerate(vocabulary)}

    def encode(string):
        return [id_of[character] for character in string]

    def decode(ids):
        return "".join(vocabulary[index] for index in ids)

    return encode, decode


@exercise.alternative
def with_numpy(text):
    alphabet = np.unique(list(text))
    return lambda string: np.searchsorted(alphabet, list(string)), lambda i: "".join(alphabet[i])


def numbered(vocabulary_of, join="".join):
    def answer(text):
        vocabulary = vocabulary_of(text)
        return (
            lambda string: [vocabulary.index(character) for character in string],
            lambda ids: join(vocabulary[token] for token in ids),
        )

    return answer


PANGRAM = "the quick brown fox jumps over the lazy dog"


def ids_in_order(answer):
    encode, _ = answer(PANGRAM)
    return [int(token) for token in encode("".join(sorted(set(PANGRAM))))]


def is_shuffled(answer):
    ids = ids_in_order(answer)
    return ids != sorted(ids) == list(range(27))


unstable = exercise.mistake(
    "unstable vocabulary order",
    "Each character has an id of its own, but they are not in sorted order. A set's order changes "
    "each time Python starts, and the order of first appearance changes with any edit to the text.",
    sign=is_shuffled,
)
unstable(numbered(lambda text: list(set(text))))
unstable(numbered(lambda text: list(dict.fromkeys(text))))

exercise.mistake(
    "repeats kept",
    "Your ids have gaps, because the vocabulary holds a character as often as the text does. A "
    "model has a row for every id, so each character should have just one.",
    sign=lambda answer: 27 < max(ids_in_order(answer)) < len(PANGRAM),
)(numbered(sorted))

exercise.mistake(
    "code points for ids",
    "You use each character's Unicode number. Those run to over a million, and a model has a row "
    "for every id. Number only the characters of this text.",
)(lambda text: (lambda string: list(map(ord, string)), lambda ids: "".join(map(chr, ids))))

exercise.mistake("ids start at 1", "Ids index the rows of arrays, so the first is 0.")(
    numbered(lambda text: [None, *sorted(set(text))])
)

exercise.mistake(
    "characters not joined", "Your `decode` gives a list of characters. Join them into one string."
)(numbered(lambda text: sorted(set(text)), join=list))

exercise.mistake(
    "one function returned",
    "Return both functions, as a pair: first `encode`, then `decode`.",
    sign=lambda answer: callable(answer(PANGRAM)),
)(lambda text: reference(text)[0])

exercise.mistake(
    "functions swapped",
    "Your first function decodes and your second encodes. Return `encode` first.",
    sign=lambda answer: answer(PANGRAM)[0]([1, 2]) == "ab",
)(lambda text: reference(text)[::-1])


@exercise.cases
def cases(rng):
    for text, string in [("hello world", "lower"), ("Zebra, café!\n", "a Z\né"), (PANGRAM, "fox")]:
        yield f"the string {string!r}, with the vocabulary of {text!r}", (text, string)


@exercise.observe
def there_and_back(answer, text, string):
    encode, decode = answer(text)
    ids = encode(string)
    return {"encoded": np.array([int(token) for token in ids]), "decoded again": decode(ids)}
