import copy

import equinox as eqx
import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.explorer.asking import ask, edit, found, replayed, reply, rows, tile
from tests.support import close, import_nnx

TOKENS, KEY = jnp.array([3, 1, 4]), jax.random.key(0)
AWKWARD = "it's \"a.b\"\n'); raise SystemExit # {} *"


def code_lines(view):
    return [
        line.strip().removeprefix("model = ")
        for line in view.code.splitlines()
        if "model = " in line
    ]


@pytest.mark.parametrize(
    "action, row, options, by_hand",
    [
        ("zero", "norm.bias", {}, lambda m: jt.select(m, "norm.bias").set(jnp.zeros(16))),
        ("scale", "norm", {"factor": -2}, lambda m: jt.select(m, "norm.*").apply(lambda w: -2 * w)),
        (
            "cast",
            "embedding",
            {"dtype": "float16"},
            lambda m: jt.select(m, "embedding").apply(jnp.float16),
        ),
        (
            "reinit",
            "norm",
            {"std": 1, "seed": 0},
            lambda m: jt.select(m, "norm").set(nn.LayerNorm.init(16)),
        ),
        ("freeze", "blocks.1", {}, lambda m: jt.freeze(m, "blocks.1")),
        (
            "lora",
            "blocks.0.mlp.up",
            {"rank": 2, "seed": 0},
            lambda m: jt.lora(m, "blocks.0.mlp.up", 2, key=KEY),
        ),
        (
            "ablate",
            "blocks.2.attention",
            {"head": 3, "zeroed": True},
            lambda m: jt.ablate_heads(m, [(2, 3)]),
        ),
        ("tap", "norm", {}, lambda m: fx.Collect(jt.select(m, "norm").set(jt.Tap(m.norm)))),
        ("remove", "blocks.1.mlp", {}, lambda m: jt.select(m, "blocks.1.mlp").set(nn.Identity())),
        (
            "unwrap",
            "blocks.1.mlp",
            {"wrapper": "Residual"},
            lambda m: jt.select(m, "blocks.1.mlp").apply(lambda residual: residual.body),
        ),
        (
            "set",
            "embed.dropout",
            {"name": "rate", "value": "0.5"},
            lambda m: jt.select(m, "embed.dropout").set(nn.Dropout(0.5)),
        ),
        ("wrap", "", {"handler": "Seed", "seed": 0}, lambda m: fx.Seed(m, KEY)),
        (
            "wrap",
            "norm",
            {"handler": "Provide", "name": AWKWARD, "value": "(1, 'a')"},
            lambda m: jt.select(m, "norm").set(fx.Provide(m.norm, {AWKWARD: (1, "a")})),
        ),
    ],
)
def test_each_edit_and_its_code_do_what_it_says_and_undo_takes_it_back(
    model, action, row, options, by_hand
):
    view = jt.show(model)
    edit(view, action, row, **options)
    edited = view.tree
    assert jt.diff(model, edited) and not jt.diff(by_hand(model), edited)
    assert not jt.diff(replayed(view, model), edited) and found(view, "edited")
    ask(view, "undo")
    assert view.tree is model and code_lines(view) == []
    ask(view, "redo")
    assert view.tree is edited


def test_counterparts_are_edited_by_one_line_and_nested_picks_only_once(model):
    view = jt.show(model)
    assert ask(view, "inspect", rows=["blocks.1.mlp.up"])["counterparts"] == {
        "count": 3,
        "noun": "blocks",
    }
    edit(
        view,
        "scale",
        *ask(view, "counterparts", row="blocks.1.mlp.up"),
        "blocks.0.mlp.up.bias",
        factor=0.5,
    )
    edit(view, "set", "blocks.0.mlp.norm", "blocks.2.mlp.norm", name="eps", value="1")
    assert code_lines(view) == [
        'jt.select(model, "blocks.*.mlp.up").parameters().apply(lambda w: 0.5 * w)',
        'jt.select(model, "blocks.0.mlp.norm.eps").set(1.0)',
        'jt.select(model, "blocks.2.mlp.norm.eps").set(1.0)',
    ]
    close(view.tree.blocks[0].mlp.up.bias, model.blocks[0].mlp.up.bias / 2)


def test_removing_several_items_of_a_list_removes_those_items():
    view = jt.show({"list": [0, 1, 2, 3], "lr": 0.1, "name": "a"})
    edit(view, "remove", "list.0", "list.2")
    edit(view, "set", "lr", name="value", value="1e-3")
    edit(view, "set", "name", name="value", value=AWKWARD)
    assert view.tree == {"list": [1, 3], "lr": 0.001, "name": AWKWARD}


def test_heads_share_a_line_wherever_the_model_is_and_can_be_brought_back(model):
    original = {AWKWARD: jt.ablate_heads(model, [(2, 0)]), "other": model}
    view, path = jt.show(original), jt.select(original, "*.blocks.2").paths[0]
    for head in (3, 1):
        edit(view, "ablate", path, head=head, zeroed=True)
    edit(view, "freeze", "other.norm")
    edit(view, "ablate", path, head=1, zeroed=False)
    assert len(code_lines(view)) == 2
    for tree in (view.tree, replayed(view, original)):
        np.testing.assert_array_equal(
            tree[AWKWARD](TOKENS), jt.ablate_heads(model, [(2, 0), (2, 3)])(TOKENS)
        )
    heads = ask(view, "inspect", rows=[path])["heads"]
    assert heads == {"layer": 2, "count": 4, "zeroed": [0, 3], "alreadyZeroed": [0]}


class Penalty(fx.Request):
    def __call__(self):
        return self.perform()


class Penalised(nn.Wrapper, fx.Handler):
    handles = Penalty

    def __call__(self, x):
        return self.answer(lambda wired: wired.body(x), lambda *_: 1.0)


class Needy(nn.Layer):
    scale: fx.Ask
    rng: fx.Random
    out: fx.Emit
    total: fx.State
    penalty: Penalty

    def __call__(self, x):
        self.out(jax.random.normal(self.rng()))
        self.total.set(self.penalty())
        return self.scale() * x


def test_every_kind_of_unhandled_request_offers_a_fix_that_works():
    original = {
        "a": nn.Sequential(
            [Needy(fx.Ask("scale"), fx.Random(), fx.Emit("log"), fx.State(0.0), Penalty())]
        )
    }
    view = jt.show(original)
    for _ in range(5):
        unhandled = ask(view, "inspect", rows=[""])["unhandled"]
        [fix] = unhandled["fixes"]
        options = {"value": "3.0"} if fix["handler"] == "Provide" else {}
        edit(view, "fix", unhandled["row"], handler=fix["handler"], **options)
    assert None not in fx.wiring(view.tree).values()
    assert view.tree["a"](2.0)[0][0] == replayed(view, original)["a"](2.0)[0][0] == 6


@pytest.mark.parametrize(
    "action, row, options, message",
    [
        ("ablate", "blocks.0", {"head": 99, "zeroed": True}, "no head 99"),
        ("ablate", "blocks.0", {"head": "print(1)", "zeroed": True}, "no head"),
        ("ablate", "norm", {"head": 0, "zeroed": True}, "no head"),
        ("scale", "norm", {"factor": "print(1)"}, "finite number"),
        ("cast", "norm", {"dtype": "float32); print(1"}, "dtype is one of"),
        ("lora", "blocks.0.mlp", {"rank": 0, "seed": 0}, "rank"),
        ("set", "norm", {"name": "eps", "value": "__import__('os')"}, "not a number"),
        ("set", "norm", {"name": "eps", "value": "'a'"}, "another type"),
        ("set", "embed.dropout", {"name": "rate", "value": "2"}, "below 1"),
        ("wrap", "", {"handler": "exec"}, "only: Seed"),
        ("exec", "", {}, "does not offer"),
        ("zero", "nowhere", {}, "no row"),
    ],
)
def test_a_bad_edit_gets_an_error_and_changes_nothing(model, action, row, options, message):
    view = jt.show(model)
    assert message in reply(view, "edit", action=action, rows=[row], options=options)["error"]
    assert view.tree is model and not view._structure["canUndo"]
    assert "no operation" in reply(view, "close")["error"]


def test_an_edit_that_is_sent_twice_is_made_once():
    view = jt.show([jnp.ones(1)])
    arguments = {"action": "scale", "rows": ["0"], "options": {"factor": 2}}
    for _ in range(2):
        view._on_request(view, {"ticket": "t", "operation": "edit", "arguments": arguments}, [])
    assert view.tree[0].item() == 2


@pytest.mark.nnx
def test_a_mutable_model_is_left_alone_by_edits_and_runs():
    nnx = import_nnx()
    layer = nnx.Sequential(nnx.Linear(3, 2, rngs=nnx.Rngs(0)), nnx.BatchNorm(2, rngs=nnx.Rngs(0)))
    before, view = copy.deepcopy(layer), jt.show(layer, jnp.eye(3))
    for row in ("", "layers.1"):
        assert ask(view, "activation", row=row) == ["f32[3, 2]"]
    edit(view, "zero", "layers.0.kernel")
    view.tree(jnp.eye(3))
    assert not view.tree.layers[0].kernel[...].any() and not jt.diff(before, layer)


def test_changes_list_the_edits_and_a_diff_opens_on_its_own(model):
    view = jt.show(model)
    edit(view, "scale", "embedding", factor=3)
    edit(view, "freeze", "norm")
    for shown in (view, jt.show(jt.diff(model, view.tree))):
        changed, added = ask(shown, "changes")["changes"]
        assert (added["path"], changed["path"], changed["size"]) == (
            "norm@Frozen",
            "embedding",
            800,
        )
        source = {"kind": "change", "change": 0, "side": "difference"}
        close(tile(shown, source, [0, 0]), 2 * model.embedding)
    assert shown._structure["isDiff"] and shown.tree is view.tree


OPTIONS = {
    "scale": {"factor": st.sampled_from([0, -1.5, 1e-3])},
    "reinit": {"std": st.just(0.1), "seed": st.integers(0, 3)},
    "cast": {"dtype": st.sampled_from(["bfloat16", "float32"])},
    "lora": {"rank": st.just(1), "seed": st.integers(0, 3)},
    "wrap": {"handler": st.sampled_from(["Seed", "Collect", "Stateful"])},
}


def random_action(draw, details):
    choices = [(name, OPTIONS.get(name, {})) for name in details["edits"]]
    choices += [("unwrap", {"wrapper": st.just(tag)}) for tag in details["wrappers"]]
    choices += [
        (
            "set",
            {"name": st.just(setting["name"]), "value": st.sampled_from(["0.25", "True", AWKWARD])},
        )
        for setting in details["settings"]
    ]
    if details["heads"]:
        choices += [("ablate", {"head": st.integers(0, 1), "zeroed": st.booleans()})] * 3
    name, options = draw(st.sampled_from(choices or [("zero", {})]))
    return name, draw(st.fixed_dictionaries(options))


@pytest.fixture(scope="module")
def small():
    return jt.Transformer.init(jt.TransformerConfig(4, 4, 3, 2, 4), KEY)


@hypothesis.settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
@hypothesis.given(data=st.data())
def test_the_code_of_any_sequence_of_edits_gives_exactly_the_tree(small, data):
    mixed = {
        AWKWARD: small,
        0: [np.ones(4), 1.5, jnp.arange(4)],
        "eqx": eqx.nn.Linear(4, 4, key=KEY),
    }
    original = data.draw(st.sampled_from([small, mixed]))
    untouched, view = copy.deepcopy(original), jt.show(original)
    for _ in range(8):
        ids = [path for path, row in rows(view).items() if row.get("role") != "group"]
        picked = data.draw(st.lists(st.sampled_from(ids), min_size=1, max_size=2))
        how = data.draw(
            st.sampled_from(
                ["these", "these", "these", "counterparts", "counterparts", "undo", "redo"]
            )
        )
        if how in ("undo", "redo"):
            ask(view, how)
        else:
            picked = (
                ask(view, "counterparts", row=picked[0]) or picked
                if how == "counterparts"
                else picked
            )
            action, options = random_action(data.draw, ask(view, "inspect", rows=picked))
            before = view.tree
            if "error" in reply(view, "edit", action=action, rows=picked, options=options):
                assert view.tree is before
    hypothesis.target(float(len(code_lines(view))))
    assert not jt.diff(replayed(view, original), view.tree), view.code
    assert not jt.diff(untouched, original)


@pytest.mark.nnx
def test_a_tied_variable_stays_tied_and_batch_statistics_are_no_parameters():
    nnx = import_nnx()
    first, second = (nnx.Linear(4, 4, rngs=nnx.Rngs(n)) for n in range(2))
    second.kernel = first.kernel
    model = nnx.Sequential(first, second, nnx.BatchNorm(4, rngs=nnx.Rngs(0)))
    view = jt.show(model)
    expected = sum(weight.size for weight in jax.tree.leaves(nnx.state(model, nnx.Param)))
    assert rows(view)[""]["params"] == jt.count_params(model) == expected
    edit(view, "scale", "", factor=2)
    edit(view, "scale", "layers.1.kernel", factor=3)
    a, b, norm = view.tree.layers
    assert a.kernel is b.kernel and (norm.var[...] == 1).all()
    close(a.kernel[...], 6 * first.kernel[...])


def test_lora_is_offered_only_where_it_works(model):
    view = jt.show(jt.select(model, "blocks").apply(nn.Stack.of))
    for row in ("embed", "blocks.each.attention.qkv.bias", "blocks.each.mlp.norm"):
        assert "lora" not in ask(view, "inspect", rows=[row])["edits"]
    for row in ("embedding", "blocks.each.mlp"):
        edit(view, "lora", row, rank=1, seed=0)
    with pytest.raises(ValueError, match="no weight matrix"):
        jt.lora(model, "blocks.0.attention.qkv.bias", key=KEY)


def test_a_saved_diff_lists_its_changes(model):
    page = jt.to_html(jt.diff(model, jt.ablate_heads(model, [(1, 2)])))
    assert "+ blocks.1.attention.heads@Ablate: Ablate(head 2 set to zero)" in page


def test_the_counterparts_of_a_wrapper_or_of_its_setting_share_a_line_too(modern):
    view, masks = jt.show(modern), [f"blocks.{n}.attention.mask" for n in range(3)]
    edit(view, "set", *masks, name="size", value="2")
    edit(view, "unwrap", *masks, wrapper="Window")
    assert code_lines(view) == [
        'jt.select(model, "blocks.*.attention.mask.size").set(2)',
        'jt.select(model, "blocks.*.attention.mask@Window").remove()',
    ]
