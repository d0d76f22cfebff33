"""Every edit that the inspector offers can be made, and it shows the state of all picked rows."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.explorer.edit.actions import perform
from jaxtutor.explorer.edit.edits import source_code
from jaxtutor.explorer.edit.history import EditHistory
from jaxtutor.explorer.inspector import row_details
from jaxtutor.explorer.session import ExplorerSession
from tests.explorer.asking import ask, edit, replayed
from tests.support import import_nnx

KEY = jax.random.key(0)
BLOCKS = ["blocks.0", "blocks.1", "blocks.2"]
OPTIONS = {
    "scale": {"factor": 0.5},
    "reinit": {"std": 0.02, "seed": 0},
    "cast": {"dtype": "bfloat16"},
    "lora": {"rank": 2, "seed": 0},
    "wrap": {"handler": "Seed", "seed": 0},
}


def transformer(layers=1, **options):
    return jt.Transformer.init(jt.TransformerConfig(4, 4, layers, 2, 4, **options), KEY)


def edited_transformer():
    model = jt.freeze(transformer(dropout=0.1), "blocks.0.mlp")
    model = jt.lora(model, ["embedding", "blocks.0.mlp.up"], 1, key=KEY)
    return jt.ablate_heads(model, [(0, 1)])


def stacked_transformer():
    model = transformer(2, norm="rms", gated=True, rope_base=100.0, window=2, bias=False)
    return jt.select(model, "blocks").apply(nn.Stack.of)


def equinox_network():
    return eqx.nn.Sequential(
        [
            eqx.nn.Conv1d(4, 4, 1, key=KEY),
            eqx.nn.Lambda(jax.nn.relu),
            eqx.nn.Embedding(4, 4, key=KEY),
            eqx.nn.MLP(4, 4, 4, 1, key=KEY),
            eqx.nn.GRUCell(4, 4, key=KEY),
            eqx.nn.LayerNorm((4, 4)),
            eqx.nn.BatchNorm(4, "batch", mode="batch"),
            eqx.nn.Dropout(),
        ]
    )


def nnx_network():
    nnx = import_nnx()
    rngs = nnx.Rngs(0)
    layers = [nnx.Conv(4, 4, 1, rngs=rngs), nnx.Linear(4, 4, rngs=rngs), nnx.relu]
    return nnx.Sequential(*layers, nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.1, rngs=rngs))


class Odd(nn.Layer):
    weight: object
    total: fx.State
    scale: fx.Ask

    def __call__(self, x):
        return x


def odd_arrays():
    donated = jnp.ones((4, 4))
    donated.delete()
    weights = [
        np.ones((4, 4)),
        jnp.ones((4, 4), "complex64"),
        jnp.ones((4, 4), "float8_e4m3fn"),
        jnp.ones((4, 0)),
        jnp.ones((4, 4), int),
        jax.ShapeDtypeStruct((4, 4), jnp.float32),
        donated,
    ]
    layers = [nn.Sequential([nn.Linear(weight, None, ("in",), ("out",))]) for weight in weights]
    return {
        "layers": nn.Sequential(layers),
        "needy": Odd(jnp.ones((4, 4)), fx.State(jnp.ones(4)), fx.Ask("scale")),
        "provided": fx.Provide(fx.Ask("table"), {"table": jnp.ones((4, 4))}),
        "loose": (np.ones(4), np.float32(1), KEY, 1.5, "text", None, jnp.sin),
    }


def offers_in(details, row):
    """Yields each button of the inspector as an action, the id of its row, and its options."""
    for action in details["edits"]:
        yield action, row, OPTIONS.get(action, {})
    for tag in details["wrappers"]:
        yield "unwrap", row, {"wrapper": tag}
    for setting in details["settings"]:
        if setting["isEditable"]:
            yield "set", row, {"name": setting["name"], "value": setting["value"]}
    if details["heads"]:
        for zeroed in (True, False):
            yield "ablate", row, {"head": details["heads"]["count"] - 1, "zeroed": zeroed}
    if details["unhandled"]:
        for fix in details["unhandled"]["fixes"]:
            options = {"value": "1.0"} if fix["handler"] == "Provide" else {}
            yield "fix", details["unhandled"]["row"], {"handler": fix["handler"], **options}


@pytest.mark.filterwarnings("ignore:Adapters are plain arrays", "ignore:Casting complex")
@pytest.mark.filterwarnings("ignore:Explicitly requested dtype float64")
@pytest.mark.parametrize(
    "build",
    [
        edited_transformer,
        stacked_transformer,
        equinox_network,
        odd_arrays,
        pytest.param(nnx_network, marks=pytest.mark.nnx),
    ],
)
def test_every_offer_on_every_row_can_be_made(build):
    tree = build()
    inspection = ExplorerSession(tree).inspection
    rows = inspection.outline.rows
    failures = []
    actions = set()
    for row in rows.values():
        details = row_details(inspection, [row], (), "model")
        for action, row_id, options in offers_in(details, row.id):
            actions.add(action)
            try:
                applied = perform(EditHistory(tree), action, [rows[row_id]], options)
                compile(source_code([step.edit for step in applied]), "edits", "exec")
            except Exception as error:
                failures.append(f"{action} {options} on {row_id!r}: {error!r}")
    assert not failures, "\n".join(failures)
    assert {"zero", "lora", "tap", "wrap"} < actions


def test_lora_is_offered_for_the_matrices_of_a_network_and_not_for_its_convolutions():
    layers = [eqx.nn.Conv2d(1, 2, 3, key=KEY), eqx.nn.Lambda(jnp.ravel)]
    network = eqx.nn.Sequential([*layers, eqx.nn.MLP(8, 2, 4, 1, key=KEY)])
    view = jt.show(network)
    for row in ("layers.0", "layers.0.weight"):
        assert "lora" not in ask(view, "inspect", rows=[row])["edits"]
    edit(view, "lora", "", rank=1, seed=0)
    assert jt.count_params(view.tree, trainable=True) == (8 + 4) + (4 + 2)
    assert not jt.diff(replayed(view, network), view.tree)
    image = jax.random.normal(KEY, (1, 4, 4))
    np.testing.assert_allclose(view.tree(image), network(image), rtol=1e-6)


@pytest.mark.parametrize("frozen_first", [None, "blocks.0.mlp", "norm"])
@pytest.mark.parametrize("adapted", ["blocks.0.mlp.up", "embedding"])
def test_taking_lora_off_unfreezes_only_what_it_froze(model, frozen_first, adapted):
    original = jt.freeze(model, frozen_first) if frozen_first else model
    view = jt.show(original)
    edit(view, "lora", adapted, rank=1, seed=0)
    edit(view, "lora", "blocks.1.mlp.down", rank=1, seed=0)
    edit(view, "unwrap", "" if adapted == "embedding" else adapted, wrapper="LoRA")
    assert jt.count_params(view.tree, trainable=True) == 64 + 16  # the other adapter, alone
    edit(view, "unwrap", "blocks.1.mlp.down", wrapper="LoRA")
    assert not jt.diff(original, view.tree) and not jt.diff(original, replayed(view, original))
    ask(view, "undo")
    assert jt.count_params(view.tree, trainable=True) == 64 + 16


def test_removing_the_layer_that_has_the_last_adapter_unfreezes_the_rest(model):
    view = jt.show(jt.lora(model, "blocks.0.mlp.up", 1, key=KEY))
    edit(view, "remove", "blocks.0.mlp")
    assert not jt.diff(jt.select(model, "blocks.0.mlp").remove(), view.tree)


def test_each_model_in_a_tree_is_frozen_and_unfrozen_on_its_own(model):
    original = {"a.b": model, "other": model, "loose": jnp.ones(2)}
    view = jt.show(original)
    edit(view, "lora", '"a.b".embedding', rank=1, seed=0)
    assert view.tree["other"] is model
    edit(view, "lora", "other.blocks.0.mlp.up", rank=1, seed=0)
    edit(view, "unwrap", '"a.b"', wrapper="LoRA")
    assert not jt.diff(model, view.tree["a.b"])
    assert jt.count_params(view.tree["other"], trainable=True) == 64 + 16
    assert not jt.diff(replayed(view, original), view.tree)


def test_a_head_that_is_ablated_in_some_of_the_picked_blocks_is_mixed(model):
    view = jt.show(jt.ablate_heads(model, [(0, 3)]))
    edit(view, "ablate", "blocks.2", head=1, zeroed=True)
    heads = ask(view, "inspect", rows=BLOCKS)["heads"]
    assert (heads["zeroed"], heads["partlyZeroed"], heads["alreadyZeroed"]) == ([], [1, 3], [])
    edit(view, "ablate", *BLOCKS, head=3, zeroed=True)
    heads = ask(view, "inspect", rows=BLOCKS)["heads"]
    assert (heads["zeroed"], heads["partlyZeroed"]) == ([3], [1])
    assert "[(1, 3), (2, 1), (2, 3)]" in view.code


def test_settings_wrappers_and_freezing_are_offered_for_all_the_picked_rows(model):
    view = jt.show(model)
    norms = [f"{block}.mlp.norm" for block in BLOCKS]
    edit(view, "set", norms[2], name="eps", value="0.5")
    edit(view, "freeze", norms[2])
    edit(view, "tap", norms[2])
    details = ask(view, "inspect", rows=norms)
    [eps] = details["settings"]
    assert eps["isMixed"] and details["wrappers"] == []
    assert {"freeze", "unfreeze"} < set(details["edits"])
    edit(view, "freeze", *norms)
    assert jt.count_params(view.tree, trainable=True) == jt.count_params(model) - 3 * 32


def test_running_statistics_are_not_counted_as_parameters():
    norm = eqx.nn.BatchNorm(4, "batch", mode="batch")
    assert jt.show(norm)._structure["root"]["params"] == 4 + 4  # its weight and its bias
