"""Reads the equations that run other jaxprs, such as `jit`, `scan` and `cond`, into dataclasses."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

from jaxtutor.tracing.jax_internals.jaxprs import Equation, Jaxpr

T = TypeVar("T")

# Some transformations make a plain call, as `grad(checkpoint(scan))` does in JAX 0.10.
# JAX 0.12 renamed its primitive to the second name.
_PLAIN_CALLS = ("closed_call", "eval_jaxpr")
_CALLS = {"jit", "remat2", "custom_jvp_call", "custom_vjp_call", *_PLAIN_CALLS}
_COMPILED_FOR_EACH_JAXPR = {"scan", "while", "cond", "remat2"}


@dataclasses.dataclass
class CallEquation:
    """An equation that only calls its body."""

    body: Jaxpr


@dataclasses.dataclass
class JitEquation:
    """A call of a function under `jax.jit`. A sharding is None where the user gave none."""

    body: Jaxpr
    name: str
    in_shardings: list[jax.sharding.Sharding | None]
    out_shardings: list[jax.sharding.Sharding | None]
    donated_inputs: list[int]


@dataclasses.dataclass
class CheckpointEquation:
    """A call of a function under `jax.checkpoint`, with that function's options."""

    body: Jaxpr
    policy: Callable[..., Any] | None
    prevent_cse: bool


@dataclasses.dataclass
class ScanEquation:
    """A `lax.scan`. The outputs of its body are the carries, and then the values to stack."""

    body: Jaxpr
    length: int
    reverse: bool
    unroll: int
    constant_count: int
    carry_count: int

    def split_inputs(self, inputs: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """Returns the constants, the first carries, and the arrays to scan over."""
        first_carry = self.constant_count
        first_scanned = first_carry + self.carry_count
        values = list(inputs)
        return values[:first_carry], values[first_carry:first_scanned], values[first_scanned:]


@dataclasses.dataclass
class CondEquation:
    """A `lax.cond` or a `lax.switch`. Its first input is the index of the branch to run."""

    branches: Sequence[Jaxpr]


@dataclasses.dataclass
class WhileEquation:
    """A `lax.while_loop`. Each of its two jaxprs takes its own constants, and then the carries."""

    condition: Jaxpr
    body: Jaxpr
    condition_constant_count: int
    body_constant_count: int

    @property
    def has_mapped_condition(self) -> bool:
        """Whether the loop is in a vmap, and can end at a different step in each lane."""
        return self.condition.out_avals[0].ndim > 0

    def split_inputs(self, inputs: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """Returns the condition's constants, the body's constants, and the first carries."""
        first_of_body = self.condition_constant_count
        first_carry = first_of_body + self.body_constant_count
        values = list(inputs)
        return values[:first_of_body], values[first_of_body:first_carry], values[first_carry:]


ControlFlow = (
    CallEquation | JitEquation | CheckpointEquation | ScanEquation | CondEquation | WhileEquation
)


def read_control_flow(equation: Equation) -> ControlFlow | None:
    """Returns an equation as one of the dataclasses above, or None if it is none of them."""
    params = equation.params
    match equation.primitive.name:
        case "jit":
            return _read_jit(params)
        case "remat2":
            prevent_cse = params["prevent_cse"] is not False  # it can be a flag for each input
            return CheckpointEquation(params["jaxpr"], params["policy"], prevent_cse)
        case "scan":
            return _read_scan(equation)
        case "cond":
            return CondEquation(params["branches"])
        case "while":
            return WhileEquation(
                condition=params["cond_jaxpr"],
                body=params["body_jaxpr"],
                condition_constant_count=params["cond_nconsts"],
                body_constant_count=params["body_nconsts"],
            )
        case name if name in _PLAIN_CALLS:
            return CallEquation(called_jaxpr(equation))
    return None


def called_jaxpr(equation: Equation) -> Jaxpr | None:
    """Returns an equation's body, if running that body once gives the equation's outputs."""
    if equation.primitive.name not in _CALLS:
        return None
    params = equation.params
    return params["call_jaxpr"] if "call_jaxpr" in params else params["jaxpr"]


def is_compiled_for_each_jaxpr(equation: Equation) -> bool:
    """Returns whether JAX, outside `jit`, compiles this equation anew for each trace of it."""
    return equation.primitive.name in _COMPILED_FOR_EACH_JAXPR


def _read_jit(params: dict[str, Any]) -> JitEquation:
    def or_none(sharding: object) -> jax.sharding.Sharding | None:
        return sharding if isinstance(sharding, jax.sharding.Sharding) else None

    donated = [index for index, is_donated in enumerate(params["donated_invars"]) if is_donated]
    return JitEquation(
        body=params["jaxpr"],
        name=params["name"],
        in_shardings=[or_none(sharding) for sharding in params["in_shardings"]],
        out_shardings=[or_none(sharding) for sharding in params["out_shardings"]],
        donated_inputs=donated,
    )


def _read_scan(equation: Equation) -> ScanEquation:
    # Versions of JAX record the number of carries in different ways. But in all of them, only the
    # scanned inputs and the stacked outputs have one more axis outside the body than inside it.
    params = equation.params
    body = params["jaxpr"]
    carry_count = _count_with_same_rank(equation.outvars, body.out_avals)
    unscanned_input_count = _count_with_same_rank(equation.invars, body.in_avals)
    return ScanEquation(
        body=body,
        length=params["length"],
        reverse=params["reverse"],
        unroll=params["unroll"],
        constant_count=unscanned_input_count - carry_count,
        carry_count=carry_count,
    )


def _count_with_same_rank(outer_atoms: Sequence[Any], inner_types: Sequence[Any]) -> int:
    pairs = zip(outer_atoms, inner_types, strict=True)
    return sum(_rank(atom.aval) == _rank(inner_type) for atom, inner_type in pairs)


def _rank(array_type: Any) -> int:
    return len(getattr(array_type, "shape", ()))  # the type of an XLA token has no shape
