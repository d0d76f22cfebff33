import gc
import json
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.explorer.outline import Outline

TOKENS = jnp.array([3, 1, 4])


def ask(view, operation, **arguments):
    """Makes a request as the browser would, and returns the reply after a trip through JSON."""
    replies = []
    view.send = replies.append
    view._reply(view, {"ticket": "t", "operation": operation, "arguments": arguments}, [])
    return json.loads(json.dumps(replies[0], allow_nan=False))


def inspect(array):
    view = jt.show([array])
    values = ask(view, "inspect", row="0")["result"]["values"]
    if "sliders" in values:
        assert (
            "treescope"
            in ask(view, "picture", row="0", index=[0] * len(values["sliders"]))["result"]
        )
    return values


def test_rows_total_parameters_and_draw_the_wires_that_would_run(model):
    model = fx.Seed(
        jt.select(model, "blocks.*.mlp.dropout").set(nn.Dropout(0.1)), jax.random.key(0)
    )
    model = jt.select(model, "blocks.1").apply(lambda block: fx.Provide(block, {"mask": True}))
    outline = Outline(model)
    assert outline.root.params == (50 + 8 + 2) * 16 + 3 * (12 * 16**2 + 13 * 16)
    drawn = {
        row.id: outline.rows[row.wire[0]].chain[-1].typed_path
        for row in outline.rows.values()
        if row.wire
    }
    assert drawn == fx.wiring(model)
    assert outline.rows["blocks"].wires == {("", "Random"): 3, ("@Transformer", "Ask"): 2}
    assert outline.rows["blocks.0.attention.out.weight"].text == "f32[width 16, head 4, dim 4]"


def test_the_code_repeats_an_edit_wherever_the_model_is(model):
    key = "it's \"a.b\"\n'); raise SystemExit #"
    original = {key: jt.ablate_heads(model, [(2, 0)]), "other": model}
    view, seen = jt.show(original), []
    view.observe(seen.append, "tree")
    path = jt.select(original, "*.blocks.2").paths[0]
    assert ask(view, "ablate", row=path, head=3, zeroed=True) == {"ticket": "t", "result": None}

    namespace = {}
    exec(view.code, namespace)
    expected = jt.ablate_heads(model, [(2, 0), (2, 3)])(TOKENS)
    for tree in (view.tree, namespace["edit"](original)):
        np.testing.assert_array_equal(tree[key](TOKENS), expected)
        assert tree["other"] is model
    assert len(seen) == 1
    heads = ask(view, "inspect", row=path)["result"]["heads"]
    assert heads == {"layer": 2, "count": 4, "zeroed": [0, 3], "fixed": [0]}


@pytest.mark.parametrize(
    "operation, arguments",
    [
        ("ablate", {"row": "blocks.0", "head": 99, "zeroed": True}),
        ("ablate", {"row": "blocks.0", "head": "print(1)", "zeroed": True}),
        ("ablate", {"row": "norm", "head": 0, "zeroed": True}),
        ("inspect", {"row": "nowhere"}),
        ("close", {}),
    ],
)
def test_a_bad_request_gets_an_error_and_changes_nothing(model, operation, arguments):
    view = jt.show(model)
    assert "error" in ask(view, operation, **arguments)
    assert view.tree is model and "ablate" not in view.code


@pytest.mark.parametrize("convert", [jnp.asarray, np.asarray])
def test_statistics_match_numpy_on_the_finite_values(convert):
    finite = np.random.default_rng(0).normal(3e20, 1e20, 997).astype(np.float32)
    values = inspect(convert(np.hstack([finite, np.float32([np.nan, np.inf, np.inf])])))
    wide = finite.astype(float)
    expected = {"mean": wide.mean(), "std": wide.std(), "min": wide.min(), "max": wide.max()}
    counts = {"nan": 1, "inf": 2, "zeros": 0, "size": 1000}
    assert values["statistics"] == pytest.approx(expected | counts, rel=1e-5)
    assert values["histogram"] == np.histogram(wide, 41)[0].tolist()


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float8_e4m3fn", "int4", "int32", "bool", "complex64", "uint8"]
)
@pytest.mark.parametrize("shape", [(), (2, 3, 4)])
def test_every_dtype_can_be_inspected(dtype, shape):
    assert inspect(jnp.ones(shape, dtype))["statistics"]["mean"] == 1


def test_a_sharded_array_and_one_of_only_nan():
    mesh = jax.make_mesh((2,), ("data",))
    sharded = jax.device_put(jnp.ones((256, 256)), jax.NamedSharding(mesh, jax.P("data")))
    assert inspect(sharded)["statistics"]["mean"] == 1
    assert inspect(jnp.full(3, jnp.nan))["statistics"]["mean"] is None


def test_an_array_without_values_says_why():
    deleted = jnp.ones(3)
    deleted.delete()
    for array, reason in [
        (deleted, "deleted"),
        (jnp.ones((0, 3)), "empty"),
        (jax.random.key(0), "random key"),
        (jax.ShapeDtypeStruct((2,), jnp.float32), "no values"),
        (np.array(["a"]), "not hold numbers"),
    ]:
        assert reason in inspect(array)["note"]


def test_a_closed_view_lets_go_of_its_tree():
    view = jt.show({"w": jnp.ones(3)})
    weight = weakref.ref(view.tree["w"])
    view.close()
    del view
    gc.collect()
    assert weight() is None


def test_awkward_trees_show():
    class Broken:
        def __repr__(self):
            raise RuntimeError

    deep = []
    for _ in range(500):
        deep = [deep]
    tree = {"a": {}, "b": None, "broken": Broken(), "deep": deep, "<script>": "</div><script>"}
    tree["loop"] = tree
    rows = {row["id"]: row["text"] for row in jt.show(tree)._structure["rows"]}
    assert rows["loop"] == "contains itself" and "RuntimeError" in rows["broken"]
    assert {"a", "b", "deep" + ".0" * 500} < set(rows)
    page = jt.to_html(tree)
    assert "<script" not in page and "&lt;script&gt;" in page and "left out" in page


def test_a_snapshot_of_gpt2s_size_is_whole_and_small():
    config = jt.TransformerConfig(50257, 1024, 12, 12, 768, dropout=0.1)
    page = jt.to_html(jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0))))
    assert page.count("→ @Transformer") == 15 and "25 Random with no handler" in page
    assert "left out" not in page and len(page.encode()) < 100_000
