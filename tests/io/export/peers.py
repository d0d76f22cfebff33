"""Imports and calls transformers and PEFT. Mark a test that uses these `reference`."""

import importlib

from tests.io.export.models import IDS
from tests.support import import_torch, lacking


def _imported(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        lacking(f"this needs {name}: install the `reference` extra")


def import_transformers():
    return _imported("transformers")


def import_peft():
    return _imported("peft")


def logits_of(theirs):
    torch = import_torch()
    with torch.no_grad():
        return theirs.eval()(torch.tensor([IDS])).logits[0].numpy()
