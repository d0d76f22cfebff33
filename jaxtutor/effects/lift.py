"""Threads a handler's state through plain JAX transformations.

A request binds one primitive, `perform`. Its handler traces the body, then evaluates the jaxpr and
answers each `perform`, passing its state through any jit, scan, cond, while or checkpoint on the
way. This is the only module that uses `jax.extend` and `jax.interpreters`.
"""

import concurrent.futures
import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core, source_info_util
from jax.interpreters import ad, batching, mlir

from jaxtutor.effects.form import Form, Structure
from jaxtutor.effects.line import InVmap, Line, Live, Log, Outcome, Use, Wire, open_lines
from jaxtutor.tracing import jax_internals
from jaxtutor.tracing.compiling import Retraced


class Maybe(NamedTuple):
    """An emit from one branch of a `lax.cond`. Where `taken` is false, `value` holds zeros.

    >>> class IfPositive(nn.Layer):
    ...     out: fx.Emit
    ...     def __call__(self, x):
    ...         jax.lax.cond(x > 0, lambda: self.out(x), lambda: None)
    >>> [maybe] = fx.Collect(IfPositive(fx.Emit()))(-2.0)[1]["out"]
    >>> maybe.value.item(), maybe.taken.item()
    (0.0, False)
    """

    value: Any
    """What was emitted, or zeros."""
    taken: jax.Array
    """Whether the branch ran."""


# The primitive


def _new_token() -> Any:
    return jax.new_ref(jnp.zeros((), jnp.int32), kind="no_grad_no_remat")


@functools.cache
def _token() -> Any:
    """A ref that nobody reads. grad(scan) hoists out of its loop a request that takes no ref."""

    def make() -> Any:
        # This thread lacks any `with` block by which the caller allowed these.
        with jax.no_tracing(False), jax.no_execution(False), jax.transfer_guard("allow"):
            return _new_token()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # a new thread is inside no trace
        return pool.submit(make).result()


@functools.cache
def _effects() -> Any:
    """An effect that JAX keeps alive, and already allows inside all of its control flow."""
    return jax.make_jaxpr(lambda: jax.debug.callback(lambda: None))().effects


_perform = core.Primitive("perform")
_perform.multiple_results = True


def perform(wire: Wire, args: Any, operation: str, in_vmap: InVmap, one_way: bool) -> Any:
    leaves, structure = Structure.flatten(args)
    leaves = [jnp.asarray(leaf) for leaf in leaves]
    use = Use(wire, operation, in_vmap, one_way, structure)
    if wire.line.live:
        return _reply_now(wire.line.live, use, leaves)
    # The body goes on before the handler replies, so it needs the result's shapes now.
    reply = jax.eval_shape(
        lambda *given: use.reply(*given), wire.line.state.blank(), Form.of(leaves).blank()
    )
    result = Form.of(reply.result)
    results = _perform.bind(_token(), *leaves, use=dataclasses.replace(use, result=result))
    return result.structure.treedef.unflatten(results)


def manual_axes() -> tuple[str, ...]:
    """The mesh axes of the `shard_map`s that are running."""
    return tuple(jax.sharding.get_abstract_mesh().manual_axes)


def refuse_if_out_of_reach(wire: Wire) -> None:
    """Refuses a request inside a `shard_map` or a custom derivative, with its handler outside.

    The interpreter would find out too late. JAX fails on the token in a `shard_map`, and a `grad`
    replaces a custom function with its rules, which it may run after the handler has returned.
    """
    if wire.is_open and manual_axes() != wire.line.manual_axes:
        raise wire.refused(_cannot_enter("shard_map"))
    if kind := jax_internals.custom_rule_in(_frames_below_handler(wire.line)):
        raise wire.refused(_cannot_enter(kind))


def _frames_below_handler(line: Line) -> Iterator[FrameType]:
    def is_below(frame: FrameType) -> bool:
        return frame.f_code is not interpret.__code__ or frame.f_locals["line"] != line

    return itertools.takewhile(is_below, jax_internals.frames())


def _escaped(*args: Any, use: Use) -> NoReturn:
    """Refuses a request that JAX kept for a derivative, where the interpreter could not see it."""
    raise use.wire.refused(_cannot_enter("custom_jvp or custom_vjp"))


@_perform.def_effectful_abstract_eval
def _abstract_eval(*args: Any, use: Any) -> Any:
    blanks = jax.tree.leaves(use.result.with_axes(use.lanes).blank())
    return [jax.typeof(blank) for blank in blanks], _effects()


def _vmap(axis: Any, operands: Sequence[Any], dims: Sequence[int | None], *, use: Any) -> Any:
    args, dims = operands[1:], dims[1:]
    if use.in_vmap == "refuse":
        raise use.wire.refused(
            "is inside a vmap (or jacfwd), whose lanes have no order. Move the handler inside "
            'the vmap, or perform with in_vmap="each" and have the step reply to all call.lanes.'
        )
    if use.in_vmap == "shared" and all(dim is None for dim in dims):
        return _perform.bind(*operands, use=use), [None] * len(use.result.types)
    # From JAX 0.12.2 on, jacfwd accepts lanes that differ. Only the call stack gives it away.
    if use.result.types and jax_internals.is_in_jacfwd(_frames_below_handler(use.wire.line)):
        raise use.wire.refused(_ONE_RESULT)
    if all(dim is None for dim in dims) and jax_internals.is_axis_of_jacfwd(axis):
        # Its lanes are directions of one call, which must not be counted once for each.
        return _perform.bind(*operands, use=use), [None] * len(use.result.types)
    args = [
        jnp.broadcast_to(arg, (axis.size, *jnp.shape(arg)))
        if dim is None
        else jnp.moveaxis(arg, dim, 0)
        for arg, dim in zip(args, dims, strict=True)
    ]
    shared = use.shared | {index for index, dim in enumerate(dims) if dim is None}
    use = dataclasses.replace(use, lanes=(axis.size, *use.lanes), shared=shared)
    return _perform.bind(operands[0], *args, use=use), [0] * len(use.result.types)


_ONE_RESULT = (
    "differs between the lanes of a vmap that needs one result for all, as jacfwd and hessian do. "
    "Move the handler inside it."
)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, use: Use) -> Any:
    followed = [it for it in tangents[1:] if not isinstance(it, ad.Zero)]
    if not use.one_way and any(jax.typeof(it).dtype != jax.dtypes.float0 for it in followed):
        raise use.wire.refused(
            "is given a value inside jax.grad, which can't follow it through the handler outside. "
            "Give it jax.lax.stop_gradient(value), or move the handler inside the grad."
        )
    results = _perform.bind(*primals, use=use)
    return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]


batching.fancy_primitive_batchers[_perform] = _vmap
ad.primitive_jvps[_perform] = _jvp
_perform.def_impl(_escaped)
mlir.register_lowering(_perform, _escaped)


# Replying at once, so that `print` and a debugger see numbers under `jax.disable_jit`


class NeedsTracing(BaseException):
    """A request turned up inside a transformation, so its handler must start again and trace."""

    def __init__(self, live: Live) -> None:
        self.live = live


def live(state: Any) -> Live | None:
    around = open_lines.get()
    wanted = around[-1].live if around else jax.config.jax_disable_jit
    return Live(state, core.get_opaque_trace_state()) if wanted else None


def _reply_now(live: Live, use: Use, leaves: Sequence[Any]) -> Any:
    if core.get_opaque_trace_state() != live.trace:
        raise NeedsTracing(live)
    live.state, result, entry = use.reply(live.state, leaves)
    _extend(live.log, {} if entry is None else {use.wire.path: [entry]})
    return result


# The interpreter


def interpret(function: Callable[[], Any], wire: Wire, state: Any) -> tuple[Any, Any, Log]:
    """Calls a function that makes requests on a wire's line. Returns its result, state and log."""
    line = wire.line
    restore = open_lines.set((*open_lines.get(), line))
    try:
        with jax.disable_jit(False):  # otherwise a scan would unroll, and its emits not stack
            if line.live:
                return function(), line.live.state, line.live.log
            jaxpr, rebuild = _trace(function, wire)
    finally:
        open_lines.reset(restore)
    state, results, log = _evaluate(jaxpr, [], line, state)
    return rebuild(results), state, log


def _trace(function: Callable[[], Any], wire: Wire) -> tuple[Any, Any]:
    """The function's jaxpr, and a way to build its result from the jaxpr's outputs."""
    kept: list[Any] = []  # the leaves that were never traced, such as strings and Python numbers
    structures: list[Any] = []

    def traced_leaves() -> list[Any]:
        try:
            leaves, structure = jax.tree.flatten(function())
        except Exception as error:  # here, JAX has not yet hidden its own frames
            _refuse_if_lanes_choose(error)
            raise
        structures.append(structure)
        kept.extend(None if isinstance(leaf, jax.core.Tracer) else leaf for leaf in leaves)
        return [leaf for leaf in leaves if isinstance(leaf, jax.core.Tracer)]

    def rebuild(results: Sequence[Any]) -> Any:
        rest = iter(results)
        return structures[0].unflatten(next(rest) if leaf is None else leaf for leaf in kept)

    try:
        return jax.make_jaxpr(traced_leaves)(), rebuild
    except jax.errors.JAXTypeError as error:
        error.add_note(
            f"The handler of {wire.path} traces its body, as jax.jit does. "
            "To see numbers there, run it under `with jax.disable_jit():`."
        )
        raise
    except ValueError as error:
        if "got axis spec None but output was batched" in str(error):
            raise wire.refused(f"(or another request of its handler) {_ONE_RESULT}") from error
        raise


def _refuse_if_lanes_choose(error: Exception) -> None:
    """Explains the error that JAX raises when it tries to give each lane of a `cond` a token."""
    for branch in jax_internals.branches_of_failed_cond(error):
        if use := next(_uses(branch.eqns), None):
            raise use.wire.refused(
                "is in a cond whose branch differs between the lanes of a vmap, so both branches "
                "would run. Move the handler inside the vmap."
            ) from error


def _uses(eqns: Sequence[Any], line: Line | None = None) -> Iterator[Use]:
    """The requests in these equations, at any depth: those on one line, or else all."""
    for eqn in eqns:
        if eqn.primitive is _perform:
            if line is None or eqn.params["use"].wire.line == line:
                yield eqn.params["use"]
        elif eqn.effects:
            for inner in core.jaxprs_in_params(eqn.params):
                yield from _uses(inner.eqns, line)


def _evaluate(closed: Any, args: Sequence[Any], line: Line, state: Any) -> Outcome:
    jaxpr = getattr(closed, "jaxpr", closed)
    consts = getattr(closed, "consts", ())
    if all(use.wire.line == line for use in _uses(jaxpr.eqns)):
        # No request is left after this, so the token stays out of compiled code.
        consts = [None if const is _token() else const for const in consts]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))
    log: Log = {}

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for eqn in jaxpr.eqns:
        inputs, source = [read(atom) for atom in eqn.invars], eqn.source_info
        scope = source_info_util.current_name_stack() + source.name_stack
        with source_info_util.user_context(source.traceback, name_stack=scope), eqn.ctx.manager:
            state, results, emitted = _rule_for(eqn, line)(eqn, inputs, line, state)
        _extend(log, emitted)
        values.update(zip(eqn.outvars, results, strict=True))
    return state, [read(atom) for atom in jaxpr.outvars], log


Rule = Callable[[Any, Sequence[Any], Line, Any], Outcome]


def _rule_for(eqn: Any, line: Line) -> Rule:
    """The function that evaluates one equation."""
    name = eqn.primitive.name
    rule: Rule = _rebind
    if use := next(_uses([eqn], line), None):
        if name not in _RULES:
            raise use.wire.refused(_cannot_enter(name))
        rule = _RULES[name]
    if name in ("scan", "while", "cond", "remat2") and _is_eager():
        return functools.partial(_with_shared_code, rule)
    return rule


def _is_eager() -> bool:
    """Whether no transformation is running."""
    current = core.get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(current == core.get_opaque_trace_state())


def _with_shared_code(
    rule: Rule, eqn: Any, inputs: Sequence[Any], line: Line, state: Any
) -> Outcome:
    """Applies a rule, and reuses the code that an earlier call compiled for the same operations.

    Each call of a handler traces new jaxprs, and JAX would compile every one of them.
    """

    def control_flow(inputs: Sequence[Any], state: Any) -> Outcome:
        return rule(eqn, inputs, line, state)

    return Retraced(control_flow)(inputs, state)


def _rebind(eqn: Any, inputs: Sequence[Any], line: Line, state: Any) -> Outcome:
    """Evaluates an equation that holds none of this line's requests."""
    inputs = [_new_token() if value is None else value for value in inputs]
    results = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(eqn.params))
    return state, results if eqn.primitive.multiple_results else [results], {}


def _extend(log: Log, more: Log) -> None:
    for path, values in more.items():
        log.setdefault(path, []).extend(values)


def _cannot_enter(name: str) -> str:
    if name.startswith("custom_"):
        return (
            f"is inside a {name.removesuffix('_call')} function (or an ODE solve), whose own "
            "derivative rule would not see the answer. Move the handler inside it, or make the "
            "request outside it. For one key throughout an ODE solve, use "
            "fx.Seed(..., frozen=True)."
        )
    return f"is inside {name}, which a handler can't reach into. Move the handler inside it."


# One rule for each primitive that can hold a request


def _answer(eqn: Any, inputs: Sequence[Any], line: Line, state: Any) -> Outcome:
    use = eqn.params["use"]
    state, result, entry = use.reply(state, inputs[1:])
    return state, jax.tree.leaves(result), {} if entry is None else {use.wire.path: [entry]}


_jitted: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def _jit(eqn: Any, inputs: Sequence[Any], line: Line, state: Any) -> Outcome:
    params, body = eqn.params, weakref.ref(eqn.params["jaxpr"])
    ins, outs = (
        [sharding if isinstance(sharding, jax.sharding.Sharding) else None for sharding in given]
        for given in (params["in_shardings"], params["out_shardings"])
    )
    donated = tuple(1 + i for i, is_donated in enumerate(params["donated_invars"]) if is_donated)

    def threaded(state: Any, *inputs: Any) -> Outcome:
        return _evaluate(body(), inputs, line, state)

    threaded.__name__ = params["name"]
    jitted = jax.jit(
        threaded,
        in_shardings=(None, *ins),
        out_shardings=(None, outs, None),
        donate_argnums=donated,
    )
    known = _jitted.setdefault(params["jaxpr"], {})
    return known.setdefault((line, *ins, *outs, donated), jitted)(state, *inputs)


def _inline(eqn: Any, inputs: Sequence[Any], line: Line, state: Any) -> Outcome:
    body = eqn.params["call_jaxpr" if "call_jaxpr" in eqn.params else "jaxpr"]
    return _evaluate(body, inputs, line, state)


def _checkpoint(eqn: Any, inputs: Sequence[Any], line: Line, state: Any) -> Outcome:
    return jax.checkpoint(
        lambda inputs, state: _evaluate(eqn.params["jaxpr"], inputs, line, state),
        policy=eqn.params["policy"],
        prevent_cse=eqn.params["prevent_cse"] is not False,
    )(inputs, state)


def _scan(eqn: Any, inputs: Sequence[Any], line: Line, state: Any) -> Outcome:
    body = eqn.params["jaxpr"]

    # JAX versions describe the operands differently. In all of them a carry keeps its rank.
    def unstacked(atoms: Sequence[Any], avals: Sequence[Any]) -> int:
        return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(atoms, avals, strict=True))

    carries, first_x = unstacked(eqn.outvars, body.out_avals), unstacked(eqn.invars, body.in_avals)
    consts, initial = inputs[: first_x - carries], list(inputs[first_x - carries : first_x])

    def step(both: Any, x: Any) -> Any:
        state, results, log = _evaluate(body, [*consts, *both[1], *x], line, both[0])
        return (state, results[:carries]), (results[carries:], log)

    options = {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
    (state, final), (ys, log) = lax.scan(step, (state, initial), inputs[first_x:], **options)
    return state, [*final, *ys], log


def _cond(eqn: Any, inputs: Sequence[Any], line: Line, state: Any) -> Outcome:
    index, *operands = inputs
    branches = [
        functools.partial(_evaluate, branch, operands, line, state)
        for branch in eqn.params["branches"]
    ]
    forms = [Form.of(jax.eval_shape(lambda branch=branch: branch()[2])) for branch in branches]
    if all(forms[0].fits(form.blank()) for form in forms):  # whichever runs, it emits alike
        common = forms[0]
        for form in forms:
            common = common.also_varying_like(form.blank())

        def with_common_log(taken: int) -> Outcome:
            state, results, log = branches[taken]()
            return state, results, common.mark_varying(log)

        return lax.switch(
            index, [functools.partial(with_common_log, i) for i in range(len(branches))]
        )

    def padded(taken: int) -> Any:
        state, results, log = branches[taken]()
        logs = [log if i == taken else form.zeros() for i, form in enumerate(forms)]
        return state, results, logs

    state, results, logs = lax.switch(
        index, [functools.partial(padded, i) for i in range(len(branches))]
    )
    merged: Log = {}
    for i, log in enumerate(logs):
        _extend(merged, {path: [_maybe(v, index == i) for v in log[path]] for path in log})
    return state, results, merged


def _maybe(value: Any, taken: Any) -> Maybe:
    # An inner Maybe needs no change: outside its branch, its `taken` is zero like the rest.
    return value if isinstance(value, Maybe) else Maybe(value, jnp.asarray(taken))


def _while(eqn: Any, inputs: Sequence[Any], line: Line, state: Any) -> Outcome:
    test, body = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]
    wire = next(_uses([eqn], line)).wire
    if not line.in_while:
        raise wire.refused(f"is inside a while_loop (or an ODE solve), {line.why_not_in_while}")
    if use := next(_uses(test.eqns, line), None):
        raise use.wire.refused("is in a while_loop's condition. Move it into the loop's body.")
    if test.out_avals[0].ndim:
        raise wire.refused(
            "is in a while_loop that ends at different times in the lanes of a vmap, so finished "
            "lanes would go on making requests. Move the handler inside the vmap."
        )
    split = eqn.params["cond_nconsts"]
    first = split + eqn.params["body_nconsts"]

    def step(both: Any) -> Any:
        state, results, log = _evaluate(body, [*inputs[split:first], *both[1]], line, both[0])
        if log:
            raise wire.refused("logs in a while_loop, whose steps can't be stacked. Use lax.scan.")
        return state, results

    state, results = lax.while_loop(
        lambda both: _evaluate(test, [*inputs[:split], *both[1]], line, both[0])[1][0],
        step,
        (state, list(inputs[first:])),
    )
    return state, results, {}


_RULES = {
    "perform": _answer,
    "jit": _jit,
    "closed_call": _inline,  # grad(checkpoint(scan)) makes one, which JAX 0.12 calls eval_jaxpr
    "eval_jaxpr": _inline,
    "remat2": _checkpoint,
    "scan": _scan,
    "cond": _cond,
    "while": _while,
}
