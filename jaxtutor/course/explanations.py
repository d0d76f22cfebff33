"""Explains, in plain words, the errors that people who are new to JAX often meet."""

from jaxtutor.course.jax_errors import CommonJaxError, recognise_error

_ABOUT_TRACING = (
    "Under `jit`, `vmap` or `scan`, your function runs on stand-ins that have a shape but no values"
)

_EXPLANATIONS = {
    CommonJaxError.ARRAY_ASSIGNMENT: (
        "A JAX array never changes. `x = x.at[i].set(value)` makes a new one with that change."
    ),
    CommonJaxError.TRACER_AS_BOOL: (
        f"{_ABOUT_TRACING}, so `if`, `while`, `and`, `or`, `min` and `max` can't decide anything. "
        "Compute both sides and choose with `jnp.where`, or mark a setting as static."
    ),
    CommonJaxError.ARRAY_AS_BOOL: (
        "`if`, `and`, `or` and a chain such as `0 <= x < n` need one True or False, and an array "
        "has one for each item. Use `jnp.where`, `&` and `|`, with each comparison in brackets."
    ),
    CommonJaxError.TRACER_IN_NUMPY: (
        f"{_ABOUT_TRACING}, and NumPy needs values. Use `jnp` in place of `np`, and make an array "
        "into a JAX one with `jnp.asarray` before you index it with a traced value."
    ),
    CommonJaxError.TRACER_AS_INTEGER: (
        f"{_ABOUT_TRACING}, but `range` or a list's index needs a Python integer. Take it from a "
        "shape, mark the argument as static, or loop with `jax.lax.fori_loop`."
    ),
    CommonJaxError.TRACED_BOOLEAN_INDEX: (
        "The length of `x[mask]` depends on the values, and compiled code needs every shape in "
        "advance. Keep the shape, and blank the rest with `jnp.where(mask, x, 0)`."
    ),
    CommonJaxError.TRACER_AS_CONCRETE_VALUE: (
        f"{_ABOUT_TRACING}, but `float`, `int`, `.item()` or a size such as that of "
        "`jnp.arange(n)` needs one. Keep it as an array, take a size from a shape, or mark the "
        "argument as static."
    ),
    CommonJaxError.TRACED_SHAPE: (
        "A shape must be made of Python integers that are known before the function runs. Take it "
        "from another array's `.shape`, or mark the argument as static."
    ),
    CommonJaxError.TRACED_SLICE: (
        "The ends of a slice decide its shape, so they can't be traced values. For a window of "
        "fixed size that moves, use `jax.lax.dynamic_slice_in_dim(x, start, size)`."
    ),
    CommonJaxError.LEAKED_TRACER: (
        "A value from inside `jit`, `grad` or `scan` was kept outside, as in a global or a list. "
        "It was only a stand-in, and means nothing afterwards. Return it from the function."
    ),
    CommonJaxError.GRAD_OF_NON_SCALAR: (
        "`grad` needs a function that returns one number. Sum or average the result. To return "
        "something more, return `(loss, more)` and pass `has_aux=True`."
    ),
    CommonJaxError.GRAD_OF_INTEGER: (
        "`grad` works on floats, and got an integer. Write `2.0` for `2`, or choose another "
        "argument with `argnums`: the default is the first."
    ),
    CommonJaxError.UNHASHABLE_STATIC_ARGUMENT: (
        "A static argument is a key to the compiled versions, so it must be hashable. Pass a "
        "tuple in place of a list, and don't mark an array as static."
    ),
    CommonJaxError.NOT_A_JAX_TYPE: (
        "A transformed function takes and returns arrays, numbers and pytrees of them. Mark a "
        "string or a function as static, and register a class of your own as a pytree."
    ),
    CommonJaxError.LIST_AS_ARRAY: (
        "`jnp` functions take plain arrays, not lists or other objects. Make a list into one with "
        "`jnp.array` or `jnp.stack`."
    ),
    CommonJaxError.VMAP_SIZES_DIFFER: (
        "`vmap` walks along one axis of every argument at once, so those must be equally long. "
        "Give `None` in `in_axes` for an argument that all the calls share."
    ),
    CommonJaxError.VMAP_AXIS_MISSING: (
        "`vmap` was asked to map over an axis that an argument lacks, as a single number does. "
        "Give `None` for that argument in `in_axes`."
    ),
    CommonJaxError.CARRY_CHANGES: (
        "A loop's carry must keep its structure, shapes and dtypes from step to step. Start it as "
        "it will end: `jnp.zeros_like(x)`, say, and not `0`."
    ),
    CommonJaxError.SCAN_BODY_RETURNS_NO_PAIR: (
        "The body of a `scan` returns a pair, `(carry, output)`. The output may be `None`."
    ),
    CommonJaxError.BRANCHES_DIFFER: (
        "Either branch might run, so both must return the same structure, shapes and dtypes."
    ),
    CommonJaxError.GRAD_OF_WHILE_LOOP: (
        "`grad` has to store every step, so it must know their number in advance, which a "
        "`while_loop` does not. Use `jax.lax.scan` with a fixed length."
    ),
    CommonJaxError.JVP_OF_CUSTOM_VJP: (
        "This function, like `odeint`, defines its derivative for reverse mode only. Use `grad`, "
        "`vjp` or `jacrev` in place of `jvp` or `jacfwd`."
    ),
    CommonJaxError.TREE_STRUCTURES_DIFFER: (
        "Trees that are walked together must have the same containers and keys. Compare "
        "`jax.tree.structure` of each. `None` counts as an empty container, not as a leaf."
    ),
    CommonJaxError.NOT_A_PRNG_KEY: (
        "A random function takes a key first, and a seed is not one. Use `jax.random.key(seed)`."
    ),
    CommonJaxError.SEVERAL_PRNG_KEYS: (
        "That is several keys, as `jax.random.split` returns. Unpack them or pick one, or use "
        "`jax.vmap` to draw with each."
    ),
    CommonJaxError.PRNG_KEY_REUSED: (
        "A key was used twice, which gives related numbers. Split it, and use each part once."
    ),
    CommonJaxError.MATMUL_SIZES_DIFFER: (
        "A matrix product needs its inner sizes to match: `(n, k) @ (k, m)`. Print both shapes. "
        "One may be transposed, or have an axis more or fewer than you think."
    ),
    CommonJaxError.SHAPES_DO_NOT_BROADCAST: (
        "Broadcasting lines shapes up from the right, and each pair of sizes must be equal or "
        "hold a 1. Print both shapes, and add an axis with `[:, None]` or `keepdims=True`."
    ),
    CommonJaxError.OPTIMIZER_NEEDS_PARAMS: (
        "Weight decay needs the weights. Pass them too: `optimizer.update(grads, state, params)`."
    ),
    CommonJaxError.DONATED_ARRAY_USED: (
        "This array was donated to a compiled function, which reused its memory. Go on with what "
        "that function returned, or don't donate it."
    ),
    CommonJaxError.UNBOUND_AXIS_NAME: (
        "A collective such as `psum` works only inside the `vmap` or `shard_map` that names its "
        "axis. Pass `axis_name=` there, spelt the same."
    ),
    CommonJaxError.UNEVEN_SHARDING: (
        "Each device gets an equal part of a split axis, so their number must divide its length. "
        "Pad the axis, or split another."
    ),
    CommonJaxError.DEVICES_SET_TOO_LATE: (
        "The number of devices is fixed at JAX's first operation. Restart the kernel, and set it "
        "before anything else."
    ),
    CommonJaxError.OLD_NAME_OF_TREE_MAP: (
        "That name is from an older JAX. Use `jax.tree.map`, which takes one tree or several."
    ),
    CommonJaxError.TPU_IN_USE: (
        "A TPU serves one process at a time, and each open notebook is a process. Shut down the "
        "other notebook's kernel (closing its tab is not enough), and restart this one. Or restart "
        'this one and use the CPU: begin with `import os; os.environ["JAX_PLATFORMS"] = "cpu"`.'
    ),
    CommonJaxError.OUT_OF_MEMORY: (
        "The device's memory is full. Another notebook keeps its share until you shut down its "
        "kernel, even if its tab is closed. If this is the only one, use a smaller batch or model."
    ),
}


def explain(error: BaseException) -> str | None:
    """Returns what a common JAX error means and how to fix it, or None for any other error."""
    common_error = recognise_error(error)
    return _EXPLANATIONS[common_error] if common_error else None
