"""Tests that the grader reads each message of a worker, and accepts no malformed line."""

import io
import typing

import pytest

from jaxtutor.classroom.runner import pipe_messages as messages
from jaxtutor.classroom.runner.pipes import GraderConnection, parse_worker_message

EXAMPLES = [
    messages.WorkerReady(),
    messages.NoSandbox("there is none"),
    messages.GraderError("two\nlines"),
    messages.TooMuchOutput(),
    messages.StatementStarted(3, "code cell 2"),
    messages.AttemptStarted("double", is_check=True),
    messages.QuestionAnswered({"kind": [1, None]}),
    messages.AnswerReturned(2, {"list": [2]}, returned_argument=0),
    messages.AnswerRaised("ValueError", "✗"),
    messages.FailureContext("double", left_out_statement=0, error="text"),
    messages.NotebookFinished(),
    messages.MalformedMessage(),
]


def test_every_kind_of_message_arrives_as_it_was_sent():
    assert {type(message) for message in EXAMPLES} == set(typing.get_args(messages.WorkerMessage))
    pipe = io.BytesIO()
    grader = GraderConnection(incoming=io.BytesIO(), outgoing=pipe)
    for message in EXAMPLES:
        grader.send(message)
    assert [parse_worker_message(line) for line in pipe.getvalue().splitlines()] == EXAMPLES


@pytest.mark.parametrize(
    "line",
    [
        b'{"event": "Unknown"}',
        b'{"event": "AttemptFeedback", "passed": true}',  # only the grader sends this one
        b'{"event": "StatementStarted", "index": 1}',
        b'{"event": "StatementStarted", "index": "1", "location": ""}',
    ],
)
def test_a_message_with_a_wrong_name_or_field_is_malformed(line):
    assert parse_worker_message(line) == messages.MalformedMessage()


@pytest.mark.parametrize(
    "line",
    [b"", b"\xff", b"[]", b'{"event": []}', b"[" * 100_000],
    ids=["empty", "not text", "a list", "no name", "nested too deeply"],
)
def test_any_other_line_is_no_message(line):
    assert parse_worker_message(line) is None
