"""A dense layer, by hand.

Return a graph like `tiny` that computes `relu(x @ weight.T + bias)`, from a float32 input `"x"` to
an output `"y"`. `weight` is `[out, in]` and `bias` is `[out]`. Both come as NumPy makes them, in
float64. You need only the operators `MatMul`, `Add` and `Relu`, which take no attributes.

Above your answer stands `run_graph(graph, x)`, a small runtime in NumPy that is as strict as ONNX
about names and types. It grades this lesson, so the exercises need no ONNX library. You need not
read it, but its table has every operator that you may use today.
"""

import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Write the formula as three steps, and give each result a name. The weights need names "
        "too, and those go in `constants`.",
        "`MatMul` is a plain `@`. A constant is yours to prepare, so do in NumPy whatever does not "
        "depend on `x`: the change of layout, and the change of dtype.",
        'The first node is `("MatMul", ["x", "weight"], "product", {})`, if the constant '
        '`"weight"` is `[in, out]` and float32. The last node\'s output is `"y"`.',
    ],
    explanation="A graph holds the weights as well as the steps, so the transpose and the cast "
    "happen once, as you export. ONNX also has `Gemm`, which does the product and the sum in one "
    "node, and takes `[out, in]` as it is with `transB=1`.",
    jit=False,
)


@exercise.given
def numpy_operators():
    """ONNX's operators. Positional arguments are inputs, and keywords are attributes."""

    def reduction(f):
        def reduce(x, axes=(), /, *, keepdims=1, noop_with_empty_axes=0):
            axes = tuple(axes) if len(axes) or noop_with_empty_axes else None
            return f(x, axes, keepdims=bool(keepdims)).astype(x.dtype)

        return reduce

    return {
        **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide},
        **{"Max": np.maximum, "Pow": np.power, "Reciprocal": np.reciprocal, "Sqrt": np.sqrt},
        **{"Exp": np.exp, "Tanh": np.tanh, "LessOrEqual": np.less_equal, "And": np.logical_and},
        **{"MatMul": np.matmul, "Where": np.where, "Identity": np.asarray},
        **{"ReduceSum": reduction(np.sum), "ReduceMax": reduction(np.max)},
        "Relu": lambda x: np.maximum(x, 0),
        "Gemm": lambda a, b, c=0, /, *, transB=0: a @ (b.T if transB else b) + c,
        "Einsum": lambda *arrays, equation: np.einsum(equation, *arrays),
        "Cast": lambda x, /, *, to: x.astype({1: "f4", 6: "i4", 7: "i8", 9: "bool"}[to]),
        "Gather": lambda x, indices, /, *, axis=0: np.take(x, indices, axis),
        "Concat": lambda *arrays, axis: np.concatenate(arrays, axis),
        "Transpose": lambda x, /, *, perm=None: np.transpose(x, perm),
        "Shape": lambda x, /, *, start=0, end=None: np.array(x.shape[start:end], np.int64),
        "Reshape": lambda x, shape, /: x.reshape([n or x.shape[i] for i, n in enumerate(shape)]),
        "Unsqueeze": lambda x, axes, /: np.expand_dims(x, tuple(axes)),
        "Expand": lambda x, shape, /: x * np.ones(shape, x.dtype),
    }


@exercise.given
def run_graph(graph, x, output="y"):
    operators = numpy_operators()
    values = {name: np.asarray(value) for name, value in {**graph["constants"], "x": x}.items()}
    for op, inputs, name, attributes in graph["nodes"]:
        if op not in operators:
            raise ValueError(f"This runtime has no {op!r}. It has {', '.join(sorted(operators))}.")
        if missing := [input_name for input_name in inputs if input_name not in values]:
            raise ValueError(f"An input is read before it is made: {op} reads {missing[0]!r}.")
        if name in values:
            raise ValueError(f"A name can be defined only once, and {op} redefines {name!r}.")
        types = [values[input_name].dtype.name for input_name in inputs]
        if op == "Where":
            types = types[1:]  # the first is the condition
        if op in ("ReduceSum", "ReduceMax", "Reshape", "Unsqueeze", "Expand"):
            if types[1:] not in ([], ["int64"]):
                raise TypeError(f"Shapes and axes must be one int64 vector: {op} got {types[1:]}.")
        elif op != "Gather" and len(set(types)) > 1:
            raise TypeError(f"ONNX never promotes a dtype, and {op} got {types}.")
        values[name] = np.asarray(
            operators[op](*(values[input_name] for input_name in inputs), **attributes)
        )
    if output not in values:
        raise ValueError(f"Nothing in the graph has the output's name, {output!r}.")
    return values[output]


@exercise.starter
def dense_graph(weight, bias):
    """{"constants": {name: array}, "nodes": [(operator, inputs, output, attributes), ...]}"""
    raise NotImplementedError


@exercise.reference
def reference(weight, bias):
    return {
        "constants": {"weight": weight.T.astype(np.float32), "bias": bias.astype(np.float32)},
        "nodes": [
            ("MatMul", ["x", "weight"], "product", {}),
            ("Add", ["product", "bias"], "sum", {}),
            ("Relu", ["sum"], "y", {}),
        ],
    }


@exercise.alternative
def with_gemm(weight, bias):
    nodes = [("Gemm", ["x", "w", "b"], "h", {"transB": 1}), ("Max", ["h", "zero"], "y", {})]
    constants = {"w": np.float32(weight), "b": np.float32(bias), "zero": np.float32(0)}
    return {"nodes": nodes, "constants": constants}


def variant(layout=np.transpose, dtypes=(np.float32, np.float32), names="pqy", order=(0, 1, 2)):
    def build(weight, bias):
        nodes = [
            ("MatMul", ["x", "w"], names[0], {}),
            ("Add", [names[0], "b"], names[1], {}),
            ("Relu", [names[1]], names[2], {}),
        ]
        constants = {"w": layout(weight).astype(dtypes[0]), "b": bias.astype(dtypes[1])}
        return {"constants": constants, "nodes": [nodes[index] for index in order]}

    return build


def complains(words):
    """A sign: the runtime refuses the answer's graph, in these words."""

    def sign(answer):
        try:
            outputs(answer, np.eye(3), np.ones(3), np.ones((2, 3), np.float32))
        except (TypeError, ValueError) as error:
            return words in str(error)
        return False

    return sign


exercise.mistake(
    "weight not transposed",
    "`MatMul` sums over the last axis of `x` and the first of the weight, but `weight` is "
    "`[out, in]`. A square layer runs all the same, and gives the wrong numbers.",
)(variant(layout=np.asarray))

exercise.mistake(
    "reshaped, not transposed",
    "Your weight has the right shape, with its numbers in the wrong places. A reshape keeps their "
    "order, and does not swap two axes.",
)(variant(layout=lambda weight: weight.reshape(weight.shape[::-1])))

doubles = exercise.mistake(
    "float64 constants",
    "JAX would turn a float64 array into float32 for you. ONNX does not: every constant must "
    "already have the dtype of what it meets.",
    sign=complains("float64"),
)
doubles(variant(dtypes=(np.float64, np.float64)))
doubles(variant(dtypes=(np.float32, np.float64)))

exercise.mistake(
    "name used twice",
    "A name in a graph is not a Python variable that you can assign again. Each result needs one "
    "of its own.",
    sign=complains("only once"),
)(variant(names="yyy"))

exercise.mistake(
    "input not yet made",
    'A node can read only `"x"`, a constant, or the output of a node that comes before it. Check '
    "the order and the spelling, and that the inputs are a list of names.",
    sign=complains("before it is made"),
)(variant(order=(2, 1, 0)))

exercise.mistake(
    "output not named y",
    'A runtime is asked for its result by name, and here that name is `"y"`.',
    sign=complains("output's name"),
)(variant(names="pqr"))


@exercise.mistake(
    "node without attributes",
    "A node has four parts: an operator, a list of inputs, an output and a dict of attributes. The "
    "dict is there even when it is empty.",
    sign=complains("expected 4, got 3"),
)
def three_parts(weight, bias):
    graph = reference(weight, bias)
    return {**graph, "nodes": [node[:3] for node in graph["nodes"]]}


exercise.mistake(
    "no relu",
    "Your graph gives negative numbers. It stops one step short of the formula.",
)(variant(names="py_", order=(0, 1)))


@exercise.cases
def cases(rng):
    for label, size_in, size_out in [("3 inputs and 5 outputs", 3, 5), ("a square layer", 4, 4)]:
        weight, bias = rng.normal(size=(size_out, size_in)), rng.normal(size=size_out)
        x = rng.normal(size=(3, size_in))
        yield label, (weight, bias, np.concatenate([x, -x]).astype(np.float32))


@exercise.observe
def outputs(answer, weight, bias, x):
    graph = answer(np.array(weight, np.float64), np.array(bias, np.float64))
    return run_graph(graph, x) if isinstance(graph, dict) else graph
