"""The kernel's functions and traits are those that the browser's types are generated from."""

import typing

import pytest

import jaxtutor as jt
from jaxtutor.explorer.diagram.protocol import DiagramOperations
from jaxtutor.explorer.operations import OPERATIONS
from jaxtutor.explorer.protocol import ExplorerOperations, ExplorerTraits
from jaxtutor.explorer.run.protocol import RunOperations

DECLARED = {
    **typing.get_type_hints(ExplorerOperations),
    **typing.get_type_hints(RunOperations),
    **typing.get_type_hints(DiagramOperations),
}


def test_the_protocol_lists_every_operation():
    assert DECLARED.keys() == OPERATIONS.keys()


@pytest.mark.parametrize("name", DECLARED)
def test_an_operation_has_the_types_that_the_protocol_declares(name):
    arguments, result = typing.get_args(DECLARED[name])
    actual = typing.get_type_hints(OPERATIONS[name])
    del actual["session"]
    assert actual.pop("return") == (result or type(None))
    assert actual == typing.get_type_hints(arguments)


def test_the_widget_syncs_every_trait_that_the_protocol_declares():
    assert set(typing.get_type_hints(ExplorerTraits)) <= set(jt.show(1).keys)
