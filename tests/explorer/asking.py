"""Makes requests as the browser would."""

import base64
import itertools
import json

import numpy as np

_tickets = itertools.count()


def reply(view, operation, /, **arguments):
    """Returns the kernel's reply, after a trip through JSON."""
    sent = []
    view.send = sent.append
    request = {"ticket": str(next(_tickets)), "operation": operation, "arguments": arguments}
    view._on_request(view, request, [])
    return json.loads(json.dumps(sent[-1], allow_nan=False))


def ask(view, operation, /, **arguments):
    found = reply(view, operation, **arguments)
    assert "error" not in found, found["error"]
    return found["result"]


def edit(view, action, *rows, **options):
    ask(view, "edit", action=action, rows=list(rows), options=options)


def rows(view):
    """Returns the rows that are sent with the widget, by their ids."""
    structure = json.loads(json.dumps(view._structure, allow_nan=False))
    below = [row for _, lines in structure["branches"] for row in lines]
    return {row["id"]: row for row in [structure["root"], *below]}


def labels(view, parent):
    return [row.get("label") for row in dict(view._structure["branches"])[parent]]


def found(view, query):
    return [row["id"] for row in ask(view, "find", text=query)["rows"]]


def tile(view, source, start, down=0, across=1, stride=(1, 1)):
    [data] = ask(
        view, "tiles", source=source, starts=[start], down=down, across=across, stride=stride
    )
    values = np.frombuffer(base64.b64decode(data["data"]), "<f8" if data["isFloat64"] else "<f4")
    return values.reshape(data["height"], data["width"])


def replayed(view, original):
    namespace = {}
    exec(view.code, namespace)
    return namespace["edit"](original)
