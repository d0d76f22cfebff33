"""Runs the Run tab's long jobs as the browser would, and their code as a notebook would."""

import sys

from jaxtutor.data.tokenizers import CharTokenizer
from tests.explorer.asking import ask

ALPHABET = CharTokenizer("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNO <>/'\"\\\n")  # 49 of 50 ids


def finished(view, progress, operation):
    """Asks for more until a job is done, and returns its last state."""
    while progress["done"] < progress["total"]:
        progress = ask(view, operation)
    return progress


def as_notebook_variables(monkeypatch, **variables):
    """Makes some objects the notebook's variables, and returns a namespace to run its code in."""
    for name, value in variables.items():
        monkeypatch.setattr(sys.modules["__main__"], name, value, raising=False)
    return variables
