"""Writes and reads the messages on the two pipes between the grader and a worker.

The grader sends pickles, because the worker trusts the grader. The worker sends lines of JSON,
because loading a pickle can run code, and the grader must never run a learner's code.
"""

import dataclasses
import json
import pickle
import typing
from typing import IO

from jaxtutor.classroom.runner.pipe_messages import GraderMessage, MalformedMessage, WorkerMessage

_WORKER_MESSAGE_CLASSES = {kind.__name__: kind for kind in typing.get_args(WorkerMessage)}


class GraderConnection:
    """The worker's end of the pipes, through which it talks to the grader."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self.messages_sent = 0

    def send(self, message: WorkerMessage) -> None:
        """Sends a message to the grader, as one line of JSON."""
        line = json.dumps({"event": type(message).__name__, **vars(message)})
        self._outgoing.write(line.encode() + b"\n")
        self._outgoing.flush()
        self.messages_sent += 1

    def receive(self) -> GraderMessage:
        """Waits for the grader's next message, and returns it."""
        return pickle.load(self._incoming)


def send_to_worker(pipe: IO[bytes], message: GraderMessage) -> None:
    """Writes one of the grader's messages to a worker's pipe."""
    pipe.write(pickle.dumps(message))
    pipe.flush()


def parse_worker_message(line: bytes) -> WorkerMessage | None:
    """Turns a line from a worker into a message. A learner's code may have written the line.

    Returns:
        The message, or a `MalformedMessage` if its name or one of its fields is wrong. None if the
        line is no message at all, such as the empty line that is read after a worker has died.
    """
    try:
        data = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(data, dict) or not isinstance(data.get("event"), str):
        return None

    message_class = _WORKER_MESSAGE_CLASSES.get(data["event"], MalformedMessage)
    field_types = {field.name: field.type for field in dataclasses.fields(message_class)}
    for name, field_type in field_types.items():
        if name not in data or not isinstance(data[name], field_type):  # type: ignore[arg-type]
            return MalformedMessage()
    return message_class(**{name: data[name] for name in field_types})
