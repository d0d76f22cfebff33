"""Effects: a layer makes a request, and the nearest handler around it answers.

| request  | handler    | use                           |
|----------|------------|-------------------------------|
| `Ask`    | `Provide`  | a value that comes from above |
| `Random` | `Seed`     | a fresh random key            |
| `Emit`   | `Collect`  | a value sent out              |
| `State`  | `Stateful` | a value that calls can update |
"""

from jaxtutor.effects.ask import Ask, Provide
from jaxtutor.effects.emit import Collect, Emit
from jaxtutor.effects.lift import Maybe
from jaxtutor.effects.protocol import Refused, Unhandled, wiring
from jaxtutor.effects.random import Random, Seed
from jaxtutor.effects.state import State, Stateful

__all__ = [
    "Ask",
    "Collect",
    "Emit",
    "Maybe",
    "Provide",
    "Random",
    "Refused",
    "Seed",
    "State",
    "Stateful",
    "Unhandled",
    "wiring",
]
