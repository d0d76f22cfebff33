"""Puts nouns in the plural, for messages."""


def plural(noun: str, count: float) -> str:
    """Returns the noun, with an "s" unless the count is 1."""
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """Returns a count and its noun, as in "1 layer" or "2,048 tokens"."""
    return f"{count:,} {plural(noun, count)}"
