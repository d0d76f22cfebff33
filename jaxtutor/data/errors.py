"""The error that advises the user to pass an argument, in Python or on the command line."""

from collections.abc import Callable


class ArgumentAdvice(ValueError):
    """A ValueError whose message suggests a value for an argument.

    `str(error)` writes the suggestion as Python code, such as `encoding='cp1252'`. A command calls
    `message` to write it as a flag.

    Attributes:
        before: The text of the message before the suggestion.
        argument: The name of the argument to pass.
        value: The value to give that argument.
        after: The text of the message after the suggestion.
    """

    def __init__(self, before: str, argument: str, value: str | int, after: str) -> None:
        super().__init__(before, argument, value, after)
        self.before = before
        self.argument = argument
        self.value = value
        self.after = after

    def message(self, spell: Callable[[str, str | int], str]) -> str:
        """Returns the message, with the suggestion written by `spell(argument, value)`."""
        return self.before + spell(self.argument, self.value) + self.after

    def __str__(self) -> str:
        return self.message(lambda argument, value: f"{argument}={value!r}")
