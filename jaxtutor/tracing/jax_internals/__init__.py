"""Holds all that jaxtutor assumes about JAX beyond its stable API. A new JAX may change any of it.

| module            | what it knows                                                   |
|-------------------|-----------------------------------------------------------------|
| `call_stack`      | the names of JAX's own functions and variables, and error texts |
| `caches`          | which traces JAX keeps, and how to make it forget them          |
| `jaxprs`          | how to read and evaluate the equations of a jaxpr               |
| `control_flow`    | the parameters of `jit`, `scan`, `cond` and their kind          |
| `costs`           | what an equation costs, and how often it runs its body          |
| `markers`         | how to mark a trace, and where an equation came from            |
| `new_primitive`   | how to define a primitive that has a side effect                |
| `primitive_names` | what the primitives for arrays do, by their names               |
| `symbolic_sizes`  | the methods of a symbolic size that guess their answer          |
| `probes`          | how to read arrays from inside a trace, by running it in steps  |

Each assumption has a test in tests/tracing/jax_internals/. After an upgrade of JAX, run those
first. No other part of the package imports `jax.extend` or `jax.interpreters`.
"""
