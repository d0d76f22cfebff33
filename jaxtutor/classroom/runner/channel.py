"""The pipes between the grader and a worker.

The grader sends pickles, since the worker trusts it. The worker sends lines of JSON, since the
grader must never run what a submission wrote.
"""

import json
import pickle
from typing import IO, Any


def send_request(pipe: IO[bytes], *request: Any) -> None:
    """Sends a request from the grader: its name, and then its arguments."""
    pipe.write(pickle.dumps(request))
    pipe.flush()


class GraderLine:
    """The worker's end of the pipes."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self.sent = 0

    def send(self, event: str, **fields: Any) -> None:
        self._outgoing.write(json.dumps({"event": event, **fields}).encode() + b"\n")
        self._outgoing.flush()
        self.sent += 1

    def receive(self) -> tuple[Any, ...]:
        return pickle.load(self._incoming)
