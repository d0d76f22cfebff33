"""What the diagram shows of each kind of model."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.explorer.diagram import marking
from tests.explorer.diagram import models
from tests.explorer.diagram.models import KEY, linear
from tests.explorer.diagram.pictures import Picture, corners_of

X = jnp.ones(4)


def picture(*args, **kwargs):
    return Picture(jt.to_svg(*args, **kwargs))


def chain(*paths):
    return set(zip(paths, paths[1:], strict=False))


def test_a_transformer_needs_no_input_and_shows_its_own_children():
    drawn = picture(models.transformer())
    assert drawn.paths == ["embed", "blocks", "norm", "unembed"]
    assert drawn.layer_arrows() == chain(*drawn.paths)
    assert "f32[seq 8, width 8]" in drawn.text
    assert "the shapes are for 8 tokens" in drawn.text


def test_any_other_model_needs_an_input():
    with pytest.raises(ValueError, match="needs an input"):
        jt.to_svg(linear())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 0}, "1 or more"),
        ({"theme": "blue"}, '"light" or "dark"'),
        ({"open": "blocks.0.atention"}, "attention"),
        ({"open": "embedding"}, "names no layer"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises((ValueError, LookupError), match=message):
        jt.to_svg(models.transformer(), **options)


@pytest.mark.parametrize(
    ("example", "opened"),
    [
        (lambda: [models.transformer()], "blocks.*.attention"),
        (lambda: [models.transformer(), [1, 2], jnp.ones(2, bool)], "blocks.*"),
        (models.linen_net, ["LinenBlock_0", "LinenBlock_2"]),
    ],
)
def test_the_residual_stream_is_one_straight_line(example, opened):
    drawn = picture(*example(), open=opened)
    stream = [arrow for arrow in drawn.arrows if arrow.get("stroke-width")]
    assert len(stream) >= 4
    assert len({x for arrow in stream for x, _ in corners_of(arrow)}) == 1


def test_identical_blocks_stack_and_an_open_one_splits_its_stack():
    drawn = picture(models.transformer(layers=12), open="blocks.8")
    assert drawn.labels("stack") == ["blocks.0 … 7, Block × 8", "blocks.9 … 11, Block × 3"]
    assert chain(*(f"blocks.{number}" for number in range(8))) <= drawn.layer_arrows()


def test_an_edited_block_leaves_its_stack():
    model = jt.ablate(models.transformer(layers=7), "blocks.3.mlp")
    assert [label[:12] for label in picture(model, depth=2).labels("stack")] == [
        "blocks.0 … 2",
        "blocks.4 … 6",
    ]


def test_layers_side_by_side_stack_and_keep_their_own_arrows():
    model = nn.Sequential([linear(), nn.Sum([linear(seed) for seed in range(6)]), linear()])
    drawn = picture(model, X, depth=2)
    experts = [f"1.{number}" for number in range(6)]
    assert len(drawn.labels("stack")) == 1
    assert drawn.layer_arrows() == {pair for path in experts for pair in chain("0", path, "2")}


def test_an_equinox_u_net_has_its_skips():
    drawn = picture(*models.unet())
    assert {("down.0", "up.1"), ("down.1", "up.0")} <= drawn.layer_arrows()
    assert drawn.paths.count("pool") == 2
    assert "call 2 of 2" in drawn.text


@pytest.mark.parametrize("pool", [eqx.nn.MaxPool1d(2), eqx.nn.AvgPool1d(2)])
def test_a_model_with_pooling_is_coloured_and_searched_for_nan(pool):
    model = nn.Sequential([pool, jnp.log])
    x = jnp.array([[1.0, 5.0, 2.0]])
    drawn = picture(model, x, colour_by="activations")
    assert drawn.paths == ["0", "1"]
    assert f"{jnp.sqrt(jnp.mean(model(x) ** 2)):.3g}" in drawn.text
    assert jt.find_nan(model, -x).path == "1"


def test_equinoxs_vmap_opens_by_its_layers():
    network = eqx.nn.MLP(3, 2, 4, 1, key=KEY)
    drawn = picture(eqx.filter_vmap(network), jnp.ones((5, 3)))
    assert {"_fun.layers.0", "_fun.layers.1"} <= set(drawn.paths)


def test_a_model_may_count_its_layers_and_test_whether_it_has_any():
    class Counts(nn.Layer):
        layers: nn.Sequential
        extras: nn.Sequential

        def __call__(self, x):
            for index in range(len(self.layers)):
                x = self.layers[index](x) if self.layers[index] else x
            return jnp.tanh(x) if self.extras else x

    drawn = picture(Counts(nn.Sequential([linear(0), linear(1)]), nn.Sequential([])), X)
    assert drawn.paths == ["layers.0", "layers.1"] and "tanh" not in drawn.text


def test_linen_and_haiku_open_by_their_modules():
    drawn = picture(*models.linen_net(), open="LinenBlock_3")
    assert drawn.paths[:2] == ["stem", "LinenBlock_0"]
    assert ("LinenBlock_3.Conv_0", "LinenBlock_3.LayerNorm_0") in drawn.layer_arrows()
    assert drawn.nodes["stem"].get("data-row") == "params.stem"

    drawn = picture(*models.haiku_net(), depth=2)
    assert drawn.layer_arrows() == chain("encoder/~/linear_0", "encoder/~/linear_1", "head")


def test_a_jitted_apply_opens_by_its_modules_each_time():
    apply, variables, images = models.linen_net()
    compiled = jax.jit(apply)
    compiled(variables, images)
    expected = picture(apply, variables, images).paths
    assert [picture(compiled, variables, images).paths for _ in range(2)] == [expected, expected]


def test_drawing_a_failing_call_does_not_make_the_users_own_call_succeed():
    apply, variables, images = models.linen_net()
    compiled = jax.jit(apply)
    wrong = images[..., :2]
    assert picture(compiled, variables, wrong).labels("stop")
    with pytest.raises(Exception, match="shape"):
        compiled(variables, wrong)


def test_a_function_of_a_model_opens_by_that_models_layers():
    def loss(net, x):
        return net(x).sum()

    drawn = picture(loss, nn.Sequential([linear(0), linear(1)]), X, depth=2)
    assert drawn.layer_arrows() == {("net.0", "net.1")}


def test_a_plain_function_shows_its_operations():
    drawn = picture(lambda x, y: jax.nn.softmax(2 * x) + y.mean(), X, X)
    assert drawn.labels("operation") == ["2 ×", "softmax", "mean", "+"]
    assert drawn.labels("input") == ["x, f32[4]", "y, f32[4]"]


def test_a_running_sum_gives_a_reader_only_what_has_been_added_so_far():
    class RunningSum(nn.Layer):
        terms: list
        reader: nn.Layer

        def __call__(self, x):
            sums = [x]
            for term in [layer(x) for layer in self.terms]:
                sums.append(sums[-1] + term)
            return self.reader(sums[1]), sums[-1]

    drawn = picture(RunningSum([linear(0), linear(1)], linear(2)), X)
    assert drawn.layer_arrows() == {("terms.0", "reader")}


def test_a_gradient_has_a_frame_for_its_backward_pass():
    drawn = picture(jax.grad(lambda x: jnp.sin(x) * x), 2.0)
    assert drawn.labels("frame") == ["backward pass"]


def test_loops_and_conds_are_marked_frames():
    def function(x):
        x = jax.vmap(jnp.sin)(x)
        x = jax.lax.cond(x[0] > 0, jnp.cos, jnp.exp, x)
        x = jax.lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x), x)
        return jax.lax.while_loop(lambda x: x[0] < 9, lambda x: x + 1, x)

    assert picture(function, X).labels("frame") == [
        *("vmap", "cond", "branch 0, if false", "branch 1, if true"),
        *("scan, × 3", "while", "condition"),
    ]


def test_an_arrow_leads_back_to_the_next_turn_of_a_scan():
    model = nn.Stack.of([nn.Sequential([linear(0), linear(1)])] * 3)
    assert picture(model, X, depth=2).layer_arrows() == chain("each.0", "each.1", "each.0")


def test_layers_that_share_a_weight_are_tied():
    first = linear(0)
    tied = picture(nn.Sequential([first, linear(1), first]), X)
    assert len(tied.having("jt-tie")) == 1
    assert picture(nn.Sequential([first, linear(1), linear(0)]), X).having("jt-tie") == []


def test_each_request_has_a_wire_from_its_handler():
    model, x = models.all_four_effects()
    drawn = picture(model, x, depth=9)
    wires = {(wire.get("data-rows"), wire.get("data-handler")) for wire in drawn.wires}
    handlers = {"@Stateful": ""}  # the row of the outermost wrapper has the bare path
    assert wires == {
        (f'["{path}"]', handlers.get(handler, handler))
        for path, handler in fx.wiring(model).items()
    }
    for wire in drawn.wires:
        port_x, _ = corners_of(wire)[0]
        assert port_x == pytest.approx(drawn.rectangle(wire.get("data-handler")).right, abs=0.11)
    assert drawn.labels("frame") == ["vmap, × 5", "scan, × 5"]


def test_all_that_a_handler_gathers_leaves_it_as_one_node():
    drawn = picture(jt.capture(models.transformer(), "blocks.*.mlp"))
    assert drawn.labels("operation") == ["from Emit"]


def test_a_handlers_own_state_adds_no_arrows():
    noisy = nn.Branch([nn.Dropout(0.5), nn.Dropout(0.5)])
    assert picture(fx.Seed(noisy, KEY), X).layer_arrows() == set()


def test_a_value_that_a_layer_provides_during_the_call_is_an_arrow():
    class Reader(nn.Layer):
        memory: fx.Ask

        def __call__(self, x):
            return x + self.memory()

    class Pair(nn.Layer):
        encoder: nn.Layer
        decoder: nn.Layer

        def __call__(self, x):
            return fx.Provide(self.decoder, {"memory": self.encoder(x)})(x)

    drawn = picture(Pair(linear(), Reader(fx.Ask("memory"))), X)
    assert drawn.layer_arrows() == {("encoder", "decoder")}
    assert "no handler" not in drawn.text


def test_unhandled_requests_are_marked_and_the_rest_is_still_drawn():
    model = fx.Provide(models.recurrent(), {"gain": 0.9})
    drawn = picture(model, jnp.ones((5, 3)), depth=9)
    unhandled = {wire.get("data-effect") for wire in drawn.wires if wire.get("data-unhandled")}
    assert unhandled == {"Random", "State", "Emit"}
    assert drawn.nodes["head"].get("opacity")
    assert not drawn.nodes["embed"].get("opacity")


def test_an_unanswered_ask_stops_the_flow():
    drawn = picture(models.recurrent(), jnp.ones((5, 3)))
    assert "no handler" in drawn.text
    assert "head" not in drawn.paths


@pytest.mark.parametrize("around", [lambda model: model, lambda model: fx.Seed(model, KEY)])
def test_a_failing_call_is_drawn_as_far_as_it_went(around):
    layers = [linear(0), fx.Seed(nn.Dropout(0.1), KEY), linear(1, inputs=3), linear(2)]
    drawn = picture(around(nn.Sequential(layers)), X)
    [stop] = [node for node in drawn.nodes.values() if node.get("data-kind") == "stop"]
    assert stop.get("data-parent") == "2"
    assert "takes in 3, but got f32[4]" in stop.get("aria-label")
    assert "0" in drawn.paths
    assert "3" not in drawn.paths


def test_a_call_that_fails_on_its_values_is_marked_too():
    drawn = picture(models.transformer(), [1, 99])
    assert [node_id for node_id, node in drawn.nodes.items() if node.get("data-failed")] == [""]


def test_a_model_that_branches_on_its_values_says_so():
    model = nn.Sequential([linear(), lambda x: x if x[0] > 0 else -x])
    assert "branches on its values" in picture(model, X).text


def test_a_layer_that_returns_a_state_keeps_working():
    norm, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(4, "batch", inference=True, mode="ema")
    model = eqx.nn.Sequential([eqx.nn.Linear(4, 4, key=KEY), norm])
    assert picture(model, X, state).layer_arrows() == {("layers.0", "layers.1")}


def test_a_model_that_asks_for_the_type_of_a_layer_is_not_blamed():
    class Picky(nn.Layer):
        inner: nn.Layer

        def __call__(self, x):
            assert type(self.inner) is nn.Linear
            return self.inner(x)

    drawn = picture(Picky(linear()), X)
    assert drawn.labels("stop") == []
    assert "only its operations" in drawn.text


def test_a_model_that_chooses_by_the_type_of_a_layer_is_drawn_and_run_as_it_is():
    class Chooses(nn.Layer):
        inner: nn.Layer

        def __call__(self, x):
            y = self.inner(x)
            return jnp.tanh(y) if type(self.inner) is nn.Linear else y

    drawn = picture(Chooses(linear()), X)
    assert "tanh" in drawn.labels("operation") and "only its operations" in drawn.text
    plain = nn.Sequential([linear(), jnp.tanh])
    assert "first to differ" not in picture(plain, X, colour_by=Chooses(linear())).text


def test_a_shape_in_a_vmap_is_the_one_that_the_layer_sees():
    class Mapped(nn.Layer):
        inner: eqx.nn.Linear

        def __call__(self, x):
            return jnp.sin(jax.vmap(self.inner)(x))

    drawn = picture(Mapped(eqx.nn.Linear(4, 7, key=KEY)), jnp.ones((5, 4)))
    assert [caption.text for caption in drawn.having("jt-caption")] == ["f32[7]"]
    assert drawn.labels("output") == ["output, f32[5, 7]"]


def test_a_wrapper_that_computes_nothing_new_is_named_in_its_layers_box():
    drawn = picture(nn.Sequential([nn.Checkpoint(linear())]), X)
    assert drawn.nodes["0"].get("aria-label") == "0, Checkpoint(Linear)"


def test_a_layer_with_a_constant_input_keeps_its_box():
    class Learned(nn.Layer):
        project: nn.Layer

        def __call__(self, x):
            return x + self.project(jnp.ones(4))

    assert picture(Learned(linear()), X).nodes["project"].get("aria-label").startswith("project, L")


def test_a_folded_layer_gives_its_true_shape_whatever_it_maps_inside():
    class Model(nn.Layer):
        attention: eqx.nn.MultiheadAttention
        mlp: eqx.nn.MLP

        def __call__(self, x):
            return jnp.sin(self.mlp(self.attention(x, x, x)[0]))

    model = Model(eqx.nn.MultiheadAttention(2, 8, key=KEY), eqx.nn.MLP(8, 5, 16, 1, key=KEY))
    drawn = picture(model, jnp.ones((3, 8)))
    shapes = {arrow.get("data-from"): "".join(arrow.itertext()) for arrow in drawn.arrows}
    assert (shapes["attention"], shapes["mlp"]) == ("f32[3, 8]", "f32[5]")
    assert drawn.labels("operation") == ["slice", "sin"]


def test_the_order_of_a_subtraction_and_a_borrowed_weight_are_written():
    class Difference(nn.Layer):
        first: nn.Layer
        second: nn.Layer

        def __call__(self, x):
            first = self.first(x)
            return (self.second(x) - first) + x @ self.first.weight

    drawn = picture(Difference(linear(0), linear(1)), X)
    assert drawn.labels("operation") == ["second − first", "matmul, first.weight", "+"]
    assert len(drawn.having("jt-tie")) == 1
    assert "first.weight" in [node.get("data-row") for node in drawn.nodes.values()]


def test_the_stream_of_a_decoder_is_not_the_memory_that_it_reads():
    class Decoder(nn.Layer):
        read: nn.Layer

        def __call__(self, y, memory):
            return y + self.read(y * memory)

    class Translator(nn.Layer):
        encoder: nn.Layer
        first: Decoder
        second: Decoder

        def __call__(self, source, target):
            memory = self.encoder(source)
            return self.second(self.first(target, memory), memory)

    model = Translator(nn.Residual(linear(0)), Decoder(linear(1)), Decoder(linear(2)))
    thick = [arrow for arrow in picture(model, X, X).arrows if arrow.get("stroke-width")]
    into = {arrow.get("data-to"): arrow.get("data-from") for arrow in thick}
    assert (into["first"], into["second"]) == ("input:target", "first")


def test_opening_a_layer_opens_the_vmaps_beside_it():
    model = nn.Sequential([linear(), eqx.nn.MLP(4, 4, 4, 1, key=KEY)])
    assert "1.activation" in picture(model, X, open="1.layers.0").paths


def test_nan_in_the_weights_of_an_argument_is_blamed_on_those_weights():
    def loss(net, x):
        return net(x).sum()

    net = nn.Sequential([linear(0), linear(1)])
    broken = jt.select(net, "1.weight").apply(lambda weight: weight.at[0, 0].set(jnp.nan))
    drawn = picture(loss, broken, X, depth=2, colour_by="nan")
    assert "first NaN, from weights" in drawn.nodes["net.1"].get("aria-label")
    assert "NaN" not in drawn.nodes["net.0"].get("aria-label")
    assert "Weights with NaN or inf: net.1.weight." in drawn.text


def test_users_text_stays_text():
    name = '<script>"&\x00\n'
    drawn = picture(nn.Branch({name: linear(), "plain": linear(1)}), X)
    assert "<script>" in drawn.text
    assert not [element for element in drawn.root.iter() if "script" in element.tag]


def test_a_long_function_is_split_into_parts():
    def long(x):
        for _ in range(100):
            x = jnp.sin(x)
            x = x + x[0]
        return x

    assert picture(long, X).labels("frame")[:2] == ["steps 1 … 60", "steps 61 … 120"]


def test_too_many_calls_are_refused(monkeypatch):
    monkeypatch.setattr(marking, "MAX_CALLS", 3)
    with pytest.raises(ValueError, match="Show a part"):
        jt.to_svg(models.transformer())
