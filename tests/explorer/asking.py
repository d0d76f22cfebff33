"""Makes requests as the browser would."""

import base64
import itertools
import json

import numpy as np

_tickets = itertools.count()


def reply(view, operation, **arguments):
    """The kernel's answer, after a trip through JSON."""
    sent = []
    view.send = sent.append
    request = {"ticket": str(next(_tickets)), "operation": operation, "arguments": arguments}
    view._reply(view, request, [])
    return json.loads(json.dumps(sent[-1], allow_nan=False))


def ask(view, operation, **arguments):
    found = reply(view, operation, **arguments)
    assert "error" not in found, found["error"]
    return found["result"]


def edit(view, action, *rows, **options):
    ask(view, "edit", action=action, rows=list(rows), options=options)


def rows(view):
    """The rows that travel with the widget, by id."""
    structure = json.loads(json.dumps(view._structure, allow_nan=False))
    below = [row for _, lines in structure["branches"] for row in lines]
    return {row["id"]: row for row in [structure["root"], *below]}


def labels(view, parent):
    return [row.get("label") for row in dict(view._structure["branches"])[parent]]


def found(view, query):
    return [row["id"] for row in ask(view, "find", text=query)["rows"]]


def tile(view, source, start, down=0, across=1, stride=(1, 1)):
    [it] = ask(
        view, "tiles", source=source, starts=[start], down=down, across=across, stride=stride
    )
    values = np.frombuffer(base64.b64decode(it["data"]), "<f8" if it["isFloat64"] else "<f4")
    return values.reshape(it["height"], it["width"])


def replayed(view, original):
    namespace = {}
    exec(view.code, namespace)
    return namespace["edit"](original)
