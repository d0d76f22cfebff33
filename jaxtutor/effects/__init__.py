"""Lets a layer ask for what it needs, such as a random key, without taking it as an argument.

The layer holds a *request* in one of its fields. A *handler* is a layer further out, which answers
the requests inside it. One kind of request, together with its handler, is called an *effect*.

| request  | handler    | what the layer can do                  |
|----------|------------|----------------------------------------|
| `Ask`    | `Provide`  | get a value by its name                |
| `Random` | `Seed`     | get a new random key                   |
| `Emit`   | `Collect`  | send a value out of the model          |
| `State`  | `Stateful` | keep a value from one call to the next |

To define an effect of your own, subclass `Request` and `Handler`.

To see how it works, read ask.py and random.py, and then handlers.py. A handler without state needs
only value_link.py. For one with state, go on to threaded_call.py, primitive.py and interpreter.py.
"""

from jaxtutor.effects.ask import Ask, Provide
from jaxtutor.effects.emit import Collect, Emit
from jaxtutor.effects.errors import Refused, Unhandled
from jaxtutor.effects.handlers import Handler, Request, wiring
from jaxtutor.effects.log import Maybe
from jaxtutor.effects.random import Random, Seed
from jaxtutor.effects.state import State, Stateful
from jaxtutor.effects.step_function import Call, Reply

__all__ = [
    "Ask",
    "Call",
    "Collect",
    "Emit",
    "Handler",
    "Maybe",
    "Provide",
    "Random",
    "Refused",
    "Reply",
    "Request",
    "Seed",
    "State",
    "Stateful",
    "Unhandled",
    "wiring",
]
