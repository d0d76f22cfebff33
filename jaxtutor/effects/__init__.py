"""Effects: a layer makes a request, and the nearest handler around it answers.

| request  | handler    | use                           |
|----------|------------|-------------------------------|
| `Ask`    | `Provide`  | a value that comes from above |
| `Random` | `Seed`     | a fresh random key            |
| `Emit`   | `Collect`  | a value sent out              |
| `State`  | `Stateful` | a value that calls can update |

Subclass `Request` and `Handler` for an effect of your own.
"""

from jaxtutor.effects.ask import Ask, Provide
from jaxtutor.effects.emit import Collect, Emit
from jaxtutor.effects.handlers import Handler, Request, wiring
from jaxtutor.effects.lift import Maybe
from jaxtutor.effects.line import Call, Refused, Reply, Unhandled
from jaxtutor.effects.random import Random, Seed
from jaxtutor.effects.state import State, Stateful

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
