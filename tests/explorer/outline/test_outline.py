"""What the rows of a tree say, and how they fold."""

import collections
import dataclasses
import types

import diffrax
import equinox as eqx
import flax.linen
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from penzai import pz

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.explorer.outline import outline
from tests.explorer.asking import ask, edit, found, labels, rows
from tests.support import import_nnx, import_torch

KEY, X = jax.random.key(0), jnp.arange(3.0)


def test_rows_total_parameters_and_draw_the_wires_that_would_run(model):
    model = fx.Seed(jt.select(model, "blocks.*.mlp.dropout").set(nn.Dropout(0.1)), KEY)
    model = jt.select(model, "blocks.1").apply(lambda block: fx.Provide(block, {"mask": True}))
    shown = rows(jt.show(model))
    assert shown[""]["params"] == (50 + 8 + 2) * 16 + 3 * (12 * 16**2 + 13 * 16)
    drawn = {
        path: row["wires"][0]["handler"]
        for path, row in shown.items()
        if row.get("role") == "request"
    }
    assert drawn.keys() == fx.wiring(model).keys()
    for request, handler in fx.wiring(model).items():
        assert jt.select(model, drawn[request]).get() is jt.select(model, handler).get()
    assert sorted(shown["blocks"]["wires"], key=lambda wire: wire["handler"]) == [
        {"handler": "", "effect": "Random", "count": 3},
        {"handler": "@Transformer", "effect": "Ask", "count": 2},
    ]
    assert shown["blocks.1.attention.mask"]["shadowedHandlers"] == ["@Transformer"]
    assert shown["blocks.0.attention.out.weight"]["text"] == "f32[width 16, head 4, dim 4]"
    assert shown["embedding"]["text"].endswith("asked for by 2 layers")


def test_blocks_that_are_built_alike_fold_into_one_row_until_one_is_edited():
    model = jt.Transformer.init(jt.TransformerConfig(5, 4, 12, 1, 2), KEY)
    view = jt.show(model)
    assert labels(view, "blocks") == ["0 … 11"]
    edit(view, "scale", "blocks.5.mlp.up.weight", factor=2)
    assert labels(view, "blocks") == ["0 … 4", "5", "6 … 11"]
    other = jt.select(model, "blocks.10.mlp.norm.eps").set(0.5)
    assert labels(jt.show(other), "blocks") == ["0 … 9", "10", "11"]
    assert labels(jt.show(jt.capture(model, "blocks.*.mlp")), "blocks") == ["0 … 11"]


def test_frozen_and_shared_parts_are_marked(model):
    shown = rows(jt.show(jt.lora(model, "blocks.0.mlp.up", 2, key=KEY)))
    assert shown["norm"]["flags"] == shown["blocks.0.mlp.up.weight"]["flags"] == ["frozen"]
    assert shown["blocks.0.mlp.up"]["flags"] == ["partly frozen"]
    assert "flags" not in shown["blocks.0.mlp.up@LoRA.down"]

    view = jt.show({"a": model.norm, "b": [model.norm], "c": X, "d": X, "e": (), "f": ()})
    assert found(view, "shared") == ["a", "b.0", "c", "d"]
    assert ask(view, "inspect", rows=["a"])["sharedWith"] == ["b.0"]


def test_nan_and_inf_are_flagged_up_to_the_root(model):
    model = jt.select(model, "blocks.1.mlp.up.bias").apply(lambda bias: bias.at[3].set(jnp.nan))
    view = jt.show({"model": model, "loss": float("inf"), "mask": np.array([0, -np.inf])})
    while not ask(view, "check"):
        pass
    flagged = {path for path, row in rows(view).items() if "nan" in row.get("flags", [])}
    path = ["model", "blocks", "1", "mlp", "up", "bias"]
    assert flagged == {".".join(path[:n]) for n in range(7)} | {"model.blocks run 0 … 2"}
    assert found(view, "nan") == [".".join(path)] and found(view, "inf") == ["loss", "mask"]
    edit(view, "zero", ".".join(path))
    assert found(view, "nan") == [] and "nan" not in rows(view)[""]["flags"]


def test_a_large_tree_comes_in_pages_and_any_row_can_be_found_and_revealed():
    view = jt.show({"keys": list(jax.random.split(KEY, 5000)), "raw": jax.random.PRNGKey(0)})
    shown = rows(view)
    assert shown["keys run 0 … 4999"]["type"] == "key<fry>[] × 5000"
    assert shown["raw"]["text"] == "u32[2]" and "keys.4321" not in shown and len(shown) < 1700
    assert found(view, "4321") == ["keys.4321"]
    way = ask(view, "reveal", row="keys.4321")
    for (_, lines), (parent, _) in zip(way, [*way[1:], ("keys.4321", [])], strict=True):
        assert parent in [line["id"] for line in lines] and len(lines) <= 100


def test_a_tree_past_the_limit_is_marked_as_cut_off(monkeypatch):
    assert "truncated" in rows(jt.show({"a": [0] * 10**7}))[""]["flags"]
    monkeypatch.setattr(outline, "MAX_ROWS", 3000)
    doubling = [X]
    for _ in range(60):
        doubling = [doubling, doubling]
    assert "truncated" in rows(jt.show(doubling))[""]["flags"]


def test_awkward_trees_show():
    class Broken:
        def __repr__(self):
            raise RuntimeError

    deep = []
    for _ in range(500):
        deep = [deep]
    tree = {"a": {}, "b": None, "broken": Broken(), "deep": deep, "<script>": "</div><script>"}
    tree |= {"loop": tree, "mixed": collections.defaultdict(int, {1: 2, "1": 3})}
    tree["loop"] = tree
    view = jt.show(tree)
    shown = rows(view)
    assert (shown["a"]["text"], shown["b"]["type"]) == ("0 items", "None")
    assert shown["loop"]["text"] == "contains itself" and "RuntimeError" in shown["broken"]["text"]
    assert shown["mixed.1"]["text"] == "2" and shown['mixed."1"']["text"] == "3"
    assert len(ask(view, "reveal", row="deep" + ".0" * 500)) == 501
    page = jt.to_html(tree)
    assert "<script" not in page and "&lt;script&gt;" in page and "left out" in page


def test_a_tracer_shows_its_shape():
    def inside(x):
        view = jt.show({"x": x})
        assert rows(view)["x"]["text"] == "f32[3]" and found(view, "nan") == []

    jax.jit(inside)(X)


@jax.tree_util.register_pytree_node_class
class Hiding:
    def __init__(self, w, table):
        self.w, self.table = w, table

    def tree_flatten(self):
        return [self.w], (self.table,)

    @classmethod
    def tree_unflatten(cls, aux, children):
        return cls(*children, *aux)


def test_an_array_in_a_static_field_is_flagged_with_its_path():
    class Lookup(nn.Layer):
        table: object = nn.static()

    view = jt.show({"ours": Lookup(X), "nested": Lookup((1, [X])), "theirs": Hiding(X, np.ones(2))})
    assert found(view, "static") == ["ours.table", "nested.table", "theirs.table"]
    assert "static" in rows(view)[""]["flags"] and rows(view)[""]["params"] == 3


def solution():
    term, times = diffrax.ODETerm(lambda t, y, _: -y), diffrax.SaveAt(ts=jnp.linspace(0, 1, 4))
    return diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.25, X, saveat=times)


def penzai():
    return pz.nn.Linear.from_config("w", KEY, input_axes={"x": 3}, output_axes={"y": 4})


def nnx_module():
    @dataclasses.dataclass(frozen=True)
    class Hint:
        axis: str

    nnx = import_nnx()
    layer = nnx.Linear(3, 4, rngs=nnx.Rngs(0))
    layer.kernel = nnx.Param(jnp.ones((3, 4)), hint=Hint("model"))
    return layer


def torch_module():
    torch = import_torch()
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU())


@pytest.mark.parametrize(
    "build, path, text",
    [
        (lambda: eqx.nn.MLP(3, 2, 4, 1, key=KEY), "layers.0.weight", "f32[4, 3]"),
        (lambda: flax.linen.Dense(4).init(KEY, X), "params.kernel", "f32[3, 4]"),
        (
            lambda: flax.linen.Dense(4).bind(flax.linen.Dense(4).init(KEY, X)),
            "variables.params.kernel",
            "f32[3, 4]",
        ),
        (
            lambda: hk.transform(lambda x: hk.nets.MLP([4])(x)).init(KEY, X),
            '"mlp/~/linear_0".w',
            "f32[3, 4]",
        ),
        (penzai, "weights", "f32[x 3, y 4]"),
        (lambda: optax.adam(0.1).init({"w": jnp.ones((3, 4))}), "0.nu.w", "f32[3, 4]"),
        (solution, "ys", "f32[4, 3]"),
        (lambda: types.SimpleNamespace(w=np.ones((3, 4)), name="a"), "w", "f64[3, 4]"),
        (lambda: {'it\'s "a.b"': {0: np.ones((3, 4))}}, '"it\'s \\"a.b\\"".0', "f64[3, 4]"),
        (lambda: {(1, 2): np.ones((3, 4))}, '<"(1, 2)">', "f64[3, 4]"),
        pytest.param(nnx_module, "kernel", "f32[3, 4]", marks=pytest.mark.nnx),
        pytest.param(torch_module, "0.weight", "f32[4, 3]", marks=pytest.mark.reference),
        pytest.param(
            lambda: torch_module().bfloat16().state_dict(),
            '"0.weight"',
            "bf16[4, 3]",
            marks=pytest.mark.reference,
        ),
    ],
)
def test_any_librarys_object_opens_and_the_copied_python_reaches_its_array(build, path, text):
    tree = build()
    view = jt.show(tree)
    assert rows(view)[path]["text"] == text and found(view, "nan") == []
    details = ask(view, "inspect", rows=[path])
    array = eval(details["python"], {"jt": jt})
    mean = ask(view, "describe", source={"kind": "node", "row": path})["statistics"]["mean"]
    assert mean == pytest.approx(np.mean(array.tolist()), abs=1e-6)
    assert "treescope" in ask(view, "treescope", source={"kind": "node", "row": path})
    for row in rows(view):
        ask(view, "inspect", rows=[row])


def test_the_python_for_every_row_of_an_edited_model_reaches_that_node(model):
    model = jt.capture(jt.ablate_heads(jt.lora(model, "**.qkv", 2, key=KEY), [(0, 1)]), "norm")
    view = jt.show(model)
    for path in (path for path, row in rows(view).items() if row.get("role") != "group"):
        python = ask(view, "inspect", rows=[path])["python"]
        assert "select" not in python and eval(python) is jt.select(model, path).get()


@pytest.mark.reference
def test_pytorch_is_counted_as_it_counts_itself_and_is_read_only():
    torch = import_torch()
    module = torch.nn.Sequential(
        torch.nn.Embedding(5, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 5)
    )
    module[2].weight = module[0].weight
    module[1].bias.requires_grad = False
    view = jt.show(module)
    assert rows(view)[""]["params"] == sum(weight.numel() for weight in module.parameters())
    assert found(view, "shared") == ["0.weight", "2.weight"] and found(view, "frozen") == ["1.bias"]
    assert found(jt.show(module.state_dict()), "shared") == ['"0.weight"', '"2.weight"']
    assert ask(view, "inspect", rows=["2.bias"])["edits"] == []
    with pytest.raises(TypeError, match="looked at, but not run"):
        jt.show(module, torch.ones(3))


@pytest.mark.reference
def test_two_pytorch_modules_are_compared_by_their_tensors():
    before, after = torch_module(), torch_module()
    after[0].bias = before[0].bias
    assert [
        change["path"] for change in ask(jt.show(jt.diff(before, after)), "changes")["changes"]
    ] == ["0.weight"]
