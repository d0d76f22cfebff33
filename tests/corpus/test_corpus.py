"""The corpus tools give what a plain loop over the windows gives, in bounded memory."""

import dataclasses
import gc
import sys
import tracemalloc
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.data.chat.loading import SplitChats
from jaxtutor.data.chat.rows import ChatRows
from jaxtutor.data.text import ChatData
from jaxtutor.surgery.results.result import ToolResult
from jaxtutor.surgery.sweeping import progress
from tests.support import close

MLP = "blocks.1.mlp.activation"
HEADS = "blocks.0.attention.heads"
TEXTS = [np.random.default_rng(size).integers(50, size=size) for size in (19, 3, 0, 8, 11)]


def plain_loop(model, path, texts=TEXTS, inputs=False):
    """Returns the text, the start, the ids and the activations of each window, each run alone."""
    run = jax.jit(lambda ids: jt.capture(model, path, inputs=inputs)(ids)[1][path])
    return [
        (number, start, ids[start : start + 8], np.asarray(run(ids[start : start + 8])))
        for number, ids in enumerate(texts)
        for start in range(0, len(ids), 8)
    ]


def rows_of(windows):
    return np.concatenate([activations for *_, activations in windows])


def streamed(model, path, corpus, **options):
    batches = jt.corpus_activations(model, path, corpus, **{"batch_size": 3, **options})
    return np.concatenate([batch.activations[path] for batch in batches])


@pytest.fixture(scope="module")
def windows(model):
    return plain_loop(model, MLP)


def test_each_token_comes_once_with_its_place_and_one_program_serves_all(
    model, windows, compilations
):
    batches = list(jt.corpus_activations(model, MLP, iter(TEXTS), batch_size=2))
    assert len(batches) == 4 and sum("activations_of" in name for name in compilations) == 1
    close(np.concatenate([batch.activations[MLP] for batch in batches]), rows_of(windows))
    places = [
        place
        for batch in batches
        for place in zip(batch.texts, batch.positions, batch.tokens, strict=True)
    ]
    assert places == [
        (number, position, token)
        for number, ids in enumerate(TEXTS)
        for position, token in enumerate(ids)
    ]


def test_every_form_of_corpus_gives_its_own_tokens(model):
    data = jt.TextData.from_text("abracadabra " * 3)
    encode = data.tokenizer.encode
    task = jt.TextData.task("add", length=1)
    rows = ChatRows(np.array([3, 1, 4]), np.ones(3, bool), lengths=np.array([1, 2]))
    chats = ChatData(rows.ids, rows.ids, data.tokenizer, SplitChats(rows, rows, (2, 2), 2, "", ""))
    forms = [
        (chats, [[3], [1, 4], [3], [1, 4]]),
        ([3, 1, 4], [[3, 1, 4]]),
        (jnp.array([[3, 1], [4, 1]]), [[3, 1], [4, 1]]),
        ((np.array([[3], [1]]) for _ in range(2)), [[3], [1], [3], [1]]),
        (jt.pad([[3], [1, 4]]), [[3], [1, 4]]),
        ((np.array([[3, 0], [1, 4]]), np.array([[1, 0], [1, 1]])), [[3], [1, 4]]),
        ("abra", [encode("abra")]),
        (["cad", "dab"], [encode("cad"), encode("dab")]),
        (data, [data.train.tolist(), data.validation.tolist()]),
        (task, np.concatenate([task.train, task.validation]).reshape(-1, 7).tolist()),
    ]
    for corpus, expected in forms:
        options = {"tokenizer": None if corpus is task else data.tokenizer, "context": 8}
        texts = {}
        for batch in jt.corpus_activations(model, "embed", corpus, **options):
            for number, token in zip(batch.texts.tolist(), batch.tokens.tolist(), strict=True):
                texts.setdefault(number, []).append(token)
        assert texts == dict(enumerate(expected))


EDITS = {
    "at the last position": lambda model: jt.patch(model, {"embed": 0.0}, positions=-1),
    "mixing positions": lambda model: jt.patch(model, {"embed": lambda x: x - x.mean(axis=0)}),
    "at each position": lambda model: jt.patch(model, {"embed": lambda x: x * x}),
    "with no mask": lambda model: jt.select(model, "blocks.0.attention@Attention").apply(
        lambda layer: dataclasses.replace(layer, mask=None, padding_mask=None, causal=False)
    ),
    "not a transformer": lambda model: nn.Sequential(
        [lambda ids: model.embedding[ids], lambda x: x[::-1]]
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_padding_never_reaches_an_edit_or_another_model(model, edit):
    edited = EDITS[edit](model)
    path = "1" if edit == "not a transformer" else HEADS
    expected = rows_of(plain_loop(edited, path))
    close(streamed(edited, path, TEXTS, context=8, batch_size=2), expected)


def test_a_stack_gives_a_layer_axis_or_one_numbered_layer(model, windows):
    stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    close(streamed(stacked, "blocks.each.mlp.activation", TEXTS)[:, 1], rows_of(windows))
    close(streamed(stacked, MLP, TEXTS), rows_of(windows))


def test_the_layers_after_the_last_site_do_not_run(model):
    calls = []

    def counted(x):
        def note(values):
            calls.append(1)
            return values

        return jax.pure_callback(note, jax.typeof(x), x, vmap_method="expand_dims")

    watched = jt.patch(model, {"blocks.1": counted})
    streamed(watched, "blocks.0", [[3, 1, 4]])
    assert not calls
    streamed(watched, "blocks.2", [[3, 1, 4]])
    assert calls


def test_the_statistics_are_numpys_and_feed_a_mean_ablation(model, windows):
    stats = jt.activation_stats(model, MLP, TEXTS, batch_size=3, skip_first=1)
    rows = np.concatenate([activations[1:] for *_, activations in windows])
    assert stats.tokens == len(rows)
    for name in ("mean", "std", "min", "max"):
        close(getattr(stats, name)[MLP], getattr(rows, name)(axis=0))
    close(stats.positive[MLP], (rows > 0).mean(axis=0))

    tokens, padding_mask = jt.pad([[3, 1, 4], [5]])
    stats = jt.activation_stats(model, HEADS, (tokens, padding_mask))
    expected = jt.ablate(model, HEADS, mean_over=tokens, padding_mask=padding_mask)
    close(jt.patch(model, stats.mean)([2, 7]), expected([2, 7]))
    assert ToolResult.of(stats.std).entries[0].axes == ("head", "dim")


def test_a_large_mean_does_not_swallow_the_deviation():
    shifted = nn.Sequential([lambda ids: 1e6 + ids[:, None].astype(float)])
    stats = jt.activation_stats(shifted, "0", np.arange(64) % 2, context=4, batch_size=2)
    assert (stats.mean["0"].item(), stats.std["0"].item()) == (1e6 + 0.5, 0.5)


def check_examples(examples, windows, value_of, sign=1):
    def best_score(window):
        return (sign * value_of(window[3])).max()

    best = sorted(windows, key=best_score, reverse=True)[:3]
    for example, (text, start, ids, activations) in zip(examples, best, strict=True):
        values = value_of(activations)
        peak = int(np.argmax(sign * values))
        around = slice(max(peak - 2, 0), peak + 2)
        assert (example.text, example.position) == (text, start + peak)
        assert (example.start, list(example.tokens)) == (start + around.start, list(ids[around]))
        close(example.values, values[around])
        close(example.value, values[peak])


def test_top_examples_are_the_peaks_of_the_best_windows(model, windows):
    options = {"count": 3, "around": (2, 1), "batch_size": 3}
    top = jt.top_examples(model, MLP, TEXTS, **options)
    assert list(top) == list(range(64))
    for unit in top:
        check_examples(top[unit], windows, lambda rows, unit=unit: rows[:, unit])

    top = jt.top_examples(model, MLP, TEXTS, [9, -1], smallest=True, **options)
    check_examples(top[63], windows, lambda rows: rows[:, 63], sign=-1)
    directions = np.random.default_rng(0).normal(size=(2, 64))
    top = jt.top_examples(model, MLP, TEXTS, directions=directions, **options)
    check_examples(top[1], windows, lambda rows: rows @ directions[1])
    top = jt.top_examples(model, HEADS, TEXTS, (2, 3), **options)
    check_examples(top[2, 3], plain_loop(model, HEADS), lambda rows: rows[:, 2, 3])


def test_ties_go_to_the_earlier_text_and_a_small_corpus_gives_fewer_examples(model):
    top = jt.top_examples(model, "embed", [[3, 1]] * 4, units=0, skip_first=1, context=8)
    assert [(example.text, example.position) for example in top[0]] == [(n, 1) for n in range(4)]


def test_top_examples_draw_themselves_as_text_and_survive_saving(model, tmp_path):
    data = jt.TextData.from_text("abracadabra " * 4)
    top = jt.top_examples(model, MLP, data, [5, 7], count=2)
    view = jt.show(top)
    assert repr(view).startswith("Where unit 5 is largest")
    view._figure_session.choose("unit", 1)
    [first, _] = view._figure_session.figure["examples"]
    assert first["values"] == top[7][0].values.tolist()
    assert first["tokens"][first["peak"]] == data.tokenizer.decode(top.tokens[1, 0, 16:17].tolist())
    assert "Where unit 7" in jt.to_html(view)

    markup = types.SimpleNamespace(encode=list, decode=lambda ids: "<script>'\"\n", vocab_size=50)
    page = jt.to_html(top, tokenizer=markup)
    assert "&lt;script&gt;&#39;&#34;↵" in page and "<script" not in page

    jt.save(top, tmp_path / "top")
    assert jt.to_html(jt.load(tmp_path / "top"), tokenizer=data.tokenizer) == jt.to_html(top)


@pytest.mark.parametrize("tool", [jt.activation_stats, jt.top_examples])
def test_ten_times_the_corpus_takes_the_same_memory(model, tool):
    def peak_memory(batch_count):
        def corpus():
            rng = np.random.default_rng(0)
            for index in range(batch_count):
                if index == 1:  # by now the model has been compiled
                    gc.collect()
                    tracemalloc.start()
                yield rng.integers(50, size=(16, 8))
            live_arrays.append(len(jax.live_arrays()))

        try:
            tool(model, MLP, corpus(), batch_size=16)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    live_arrays = []
    assert peak_memory(50) < 1.3 * peak_memory(5)
    assert live_arrays[0] <= live_arrays[1] + 2


def test_a_slow_pass_shows_a_progress_bar(model, monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_A_BAR", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    streamed(model, MLP, TEXTS)
    assert "Reading the corpus" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"corpus": []}, ValueError, "holds no tokens"),
        ({"corpus": [[3], [50]]}, ValueError, "Text 1 of the corpus has the token id 50"),
        ({"corpus": [[0.5]]}, TypeError, "of integers"),
        ({"corpus": [{"text": "a"}]}, TypeError, "A corpus is"),
        ({"corpus": __file__}, TypeError, "from_file"),
        ({"corpus": ["a text"]}, TypeError, "needs a tokenizer"),
        ({"context": 9}, ValueError, "at most 8 tokens"),
        ({"where": "blocks.0.attention.pattern"}, ValueError, "each pair of tokens"),
        ({"where": "blocks.0.attention.cache"}, ValueError, "a row for each token"),
        ({"where": "blocks.*"}, ValueError, "several layers"),
        ({"units": 64}, IndexError, "lacks 64"),
        ({"units": np.ones(64)}, TypeError, "use directions="),
        ({"directions": np.ones(16)}, ValueError, r"shape \(64,\)"),
        ({"count": 10**6}, ValueError, "Ask for fewer"),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, arguments, error, message):
    with pytest.raises(error, match=message):
        jt.top_examples(model, **{"where": MLP, "corpus": TEXTS, "batch_size": 3, **arguments})


def test_nan_has_no_top_examples(model):
    broken = jt.select(model, "embedding").apply(lambda table: table.at[4].set(jnp.nan))
    with pytest.raises(ValueError, match="NaN or infinite in text 1"):
        jt.top_examples(broken, MLP, [[3, 1], [4]], batch_size=3)
