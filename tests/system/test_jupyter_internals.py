"""Checks each assumption about Jupyter's libraries. Run these first after upgrading one."""

import gc
import json
import weakref

import anywidget
import numpy as np
import pytest
import traitlets
from IPython.core.formatters import IPythonDisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from jupyter_client.manager import run_kernel

from jaxtutor.system import jupyter_internals


class IdentityTrait(traitlets.Any):
    def set(self, owner, value):
        jupyter_internals.set_trait_by_identity(self, owner, value)


class Holder(traitlets.HasTraits):
    value = IdentityTrait()

    @traitlets.validate("value")
    def as_array(self, proposal):
        return np.asarray(proposal["value"])


class EmptyWidget(anywidget.AnyWidget):
    _esm = "export default { render() {} };"


@pytest.fixture
def shell():
    yield InteractiveShell.instance()
    InteractiveShell.clear_instance()


def test_a_trait_set_by_identity_is_validated_and_tells_observers_of_each_new_object():
    holder, seen = Holder(), []
    holder.observe(lambda change: seen.append(change.new), "value")
    holder.value = [1, 2]
    holder.value = holder.value
    holder.value = [1, 2]
    assert [type(value) for value in seen] == [np.ndarray, np.ndarray]
    assert holder.value is seen[-1]


def test_clearing_a_trait_calls_no_validator_and_no_observer():
    holder, seen = Holder(value=[1]), []
    holder.observe(seen.append, "value")
    jupyter_internals.clear_traits(holder, "value")
    assert holder.value is None and not seen


def test_a_weakly_held_widget_gets_its_messages_and_can_be_collected():
    kept, freed, received = EmptyWidget(), EmptyWidget(), []
    jupyter_internals.let_widget_be_collected(freed)
    freed.on_msg(lambda _widget, content, _buffers: received.append(content))
    freed.comm.handle_msg({"content": {"data": {"method": "custom", "content": 7}}, "buffers": []})
    kept, freed = weakref.ref(kept), weakref.ref(freed)
    gc.collect()
    assert received == [7] and freed() is None
    assert kept() is not None  # which is why the function is needed
    kept().close()


def test_a_widgets_output_names_the_widget_and_has_no_text():
    widget = EmptyWidget()
    data, metadata = jupyter_internals.widget_output(widget)
    assert data["application/vnd.jupyter.widget-view+json"]["model_id"] == widget.model_id
    assert data["text/plain"] == "" and isinstance(metadata, dict)
    widget.close()


def test_a_kernel_tells_what_was_sent_with_the_running_cell():
    code = """
import json
from jaxtutor.system.jupyter_internals import cell_ids, has_a_viewer, is_in_a_kernel
print(json.dumps([ask(get_ipython()) for ask in (cell_ids, has_a_viewer, is_in_a_kernel)]))
"""
    with run_kernel() as client:
        content = {"code": code, "silent": False, "allow_stdin": False}
        metadata = {"cellId": "a", "deletedCells": ["b"]}
        client.shell_channel.send(client.session.msg("execute_request", content, metadata=metadata))
        message = client.get_iopub_msg(timeout=120)
        while message["content"].get("name") != "stdout":
            assert message["msg_type"] != "error", message["content"]
            message = client.get_iopub_msg(timeout=120)
    assert json.loads(message["content"]["text"]) == [["a", ["b"]], False, True]


def test_a_running_cell_knows_its_request_and_that_its_kernel_is_shutting_down():
    code = """
import time
from jaxtutor.system.jupyter_internals import is_shutting_down, running_request_id
print(running_request_id(get_ipython()), is_shutting_down(get_ipython()), flush=True)
while not is_shutting_down(get_ipython()):
    time.sleep(0.01)
print("told", flush=True)
"""

    def next_printed(client):
        while (message := client.get_iopub_msg(timeout=120))["content"].get("name") != "stdout":
            assert message["msg_type"] != "error", message["content"]
        return message["content"]["text"].split()

    with run_kernel() as client:
        request_id = client.execute(code)
        assert next_printed(client) == [request_id, "False"]
        client.shutdown()
        assert next_printed(client) == ["told"]


def test_outside_a_kernel_there_are_no_cell_ids(shell):
    assert jupyter_internals.cell_ids(shell) == jupyter_internals.cell_ids(None) == (None, [])
    assert jupyter_internals.has_a_viewer(shell) and not jupyter_internals.is_in_a_kernel(shell)


def test_a_cells_value_is_kept_under_its_output_number_until_it_is_forgotten(shell):
    value, numbers = Holder(), []
    shell.user_ns["compute"] = lambda: (
        numbers.append(jupyter_internals.output_number(shell)) or value
    )
    shell.run_cell("compute()", store_history=True)
    [number] = numbers
    jupyter_internals.forget_output(shell, number, "another value")
    assert shell.user_ns["Out"][number] is shell.user_ns[f"_{number}"] is value
    jupyter_internals.forget_output(shell, number, value)
    assert number not in shell.user_ns["Out"]
    assert f"_{number}" not in shell.user_ns and f"_{number}" not in shell.user_ns_hidden


def test_a_remembered_output_can_be_read_as_ipythons_own(shell):
    jupyter_internals.remember_output(shell, 41, "value")
    assert eval("(_, _41, Out[41])", shell.user_ns) == ("value", "value", "value")


def test_the_cells_that_have_run_are_listed_as_they_were_typed(shell):
    shell.run_cell("%pwd", store_history=True)
    assert "%pwd" in jupyter_internals.sources_of_run_cells(shell)


def test_a_registered_callback_is_found(shell):
    assert not jupyter_internals.is_registered(shell, "pre_run_cell", print)
    shell.events.register("pre_run_cell", print)
    assert jupyter_internals.is_registered(shell, "pre_run_cell", print)


def test_a_replaced_formatter_is_tried_first_and_can_stop_the_others(shell):
    class HandlesEverything(IPythonDisplayFormatter):
        def __call__(self, value):
            return True

    assert shell.display_formatter.format(1)[0] == {"text/plain": "1"}
    formatter = HandlesEverything()
    jupyter_internals.set_display_hook_formatter(shell, formatter)
    assert jupyter_internals.display_hook_formatter(shell) is formatter
    assert shell.display_formatter.format(1) == ({}, {})
