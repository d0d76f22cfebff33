import json
import re
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.data.tokenizers import CharTokenizer
from jaxtutor.io.export import model_writer
from jaxtutor.io.families import FAMILIES
from tests.io.export.models import KEY, LLAMA, OPTIONS, built, logits, tiny
from tests.support import close

pytestmark = pytest.mark.filterwarnings("ignore:.*no tokenizer.json")

LETTERS = CharTokenizer("abc")
WITH_IMAGES = '{"model_type": "gemma3", "text_config": {}, "vision_config": {}}'


class Doubled(nn.Wrapper):
    def __call__(self, x):
        return 2 * self.body(x)


def reloaded(model, **options):
    jt.save_pretrained(model, "out")
    return jt.load_pretrained("out", **options)[0]


def written_config():
    return json.loads(Path("out/config.json").read_text())


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_written_as_itself_and_loads_unchanged(family):
    assert not jt.diff(tiny(family), reloaded(tiny(family)))
    assert written_config()["model_type"] == family


def test_harmless_wrappers_and_dropout_are_left_out():
    plain = tiny("gpt2")
    model = jt.select(plain, nn.Dropout).set(nn.Dropout(0.25))
    model = jt.select(jt.freeze(model, "blocks.*.mlp"), "norm").apply(nn.Checkpoint)
    model = fx.Seed(jt.select(model, "blocks").apply(nn.Stack.of), KEY)
    assert not jt.diff(plain, reloaded(model))
    assert written_config()["resid_pdrop"] == 0.25


def untied(model):
    return jt.select(model, "unembed").set(
        nn.Linear(-model.embedding, None, ("width",), ("vocab",))
    )


@pytest.mark.parametrize(
    "make, family",
    [
        (lambda: jt.select(tiny("gemma3_text"), "blocks.0").remove(), "gemma3_text"),
        (lambda: jt.select(tiny("qwen3_moe"), "blocks.0").remove(), "qwen3_moe"),
        (lambda: jt.select(tiny("llama"), "**.eps").set(0.5), "llama"),
        (lambda: jt.select(tiny("gpt2"), "**.activation").set(jax.nn.relu), "gpt2"),
        (lambda: untied(tiny("gpt2")), "gpt2"),
        (lambda: built(bias=False, kv_heads=4), "gpt2"),
        (lambda: built(**LLAMA | {"kv_heads": None, "bias": True}), "llama"),
    ],
)
def test_the_layers_decide_what_is_written(make, family):
    model = make()
    close(logits(reloaded(model)), logits(model))
    assert written_config()["model_type"] == family


def without_a_head(model):
    smaller = jt.select(model, "blocks.1.attention.qkv").parameters()
    model = smaller.apply(lambda array: array[:, :3], resize=True)
    out = jt.select(model, "blocks.1.attention.out.weight")
    return out.apply(lambda weight: weight[:, :3], resize=True)


def setting(path, value):
    return lambda model: jt.select(model, path).set(value)


@pytest.mark.parametrize(
    "family, edit, path",
    [
        ("gpt2", lambda model: jt.ablate_heads(model, [(1, 0)]), "blocks.1.attention.heads@Ablate"),
        ("gpt2", lambda model: jt.patch(model, {"blocks.0.mlp": jnp.zeros(16)}), "blocks.0.mlp"),
        ("gpt2", lambda model: jt.select(model, "norm").apply(Doubled), "norm@Doubled"),
        ("gpt2", lambda model: jt.select(model, "blocks.1.mlp").remove(), "blocks.1.mlp"),
        ("gpt2", lambda model: jt.steer(model, "blocks.1", jnp.ones(16)), "blocks.1@"),
        ("gpt2", lambda model: jt.lora(jt.quantize(model), "**.up", key=KEY), "attention.qkv"),
        ("llama", jt.quantize, "blocks.0.attention.qkv.key.weight is QuantizedArray"),
        ("gpt2", Doubled, "@Doubled"),
        ("gpt2", without_a_head, "blocks.1.attention.qkv.weight"),
        ("gpt2", setting("blocks.0.mlp.activation", jax.nn.relu), "blocks.0.mlp.activation"),
        ("gpt2", setting("**.activation", jnp.sin), "blocks.1.mlp.activation"),
        ("gpt2", setting("norm.scale", jnp.ones(16, jnp.int8)), "norm.scale"),
        ("llama", setting("blocks.0.mlp.norm.eps", 0.1), "blocks.0.mlp.norm.eps"),
        ("llama", setting("blocks.1.attention.keys.base", 7.0), "blocks.1.attention.keys.base"),
        ("mistral", setting("blocks.0.attention.mask.size", 5), "blocks.0.attention.mask.size"),
        ("mistral", setting("blocks.1.attention.mask", fx.Ask("mask")), "attention.mask"),
        ("mixtral", setting("blocks.0.mlp.choice.count", 1), "blocks.0.mlp.choice.count"),
    ],
)
def test_an_edit_that_the_format_lacks_is_refused_by_its_path(family, edit, path):
    model = edit(tiny(family))
    with pytest.raises(ValueError, match=re.escape(path)):
        jt.save_pretrained(model, "out", LETTERS)
    assert not Path("out").exists()


def test_a_refusal_gives_the_path_from_before_blocks_were_dropped_or_stacked():
    edited = jt.select(tiny("gpt2"), "blocks.*.mlp.up").apply(Doubled)
    with pytest.raises(ValueError, match=r"blocks\.1\.mlp\.up@Doubled"):
        jt.save_pretrained(jt.select(edited, "blocks.0").remove(), "out")
    with pytest.raises(ValueError, match=r"blocks\.each\.mlp\.up@Doubled"):
        jt.save_pretrained(jt.select(edited, "blocks").apply(nn.Stack.of), "out")


@pytest.mark.parametrize(
    "options, message",
    [
        (LLAMA | {"norm": "layer", "bias": False}, "llama: norm is 'layer', not 'rms'"),
        ({"logit_cap": 5.0}, "gpt2: logit_cap is 5.0, not None"),
        (LLAMA | {"parallel": True, "gated": False}, "gated is False, not True; parallel is True"),
    ],
)
def test_a_model_of_no_family_is_told_which_options_are_in_the_way(options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        jt.save_pretrained(built(**options), "out")


def test_a_qwen2_with_another_tokenizer_is_not_written_as_a_qwen2():
    jt.save_pretrained(built(**OPTIONS["qwen2"] | {"window": None}), "out", LETTERS)
    assert written_config()["model_type"] == "llama"
    with pytest.raises(ValueError, match="the tokenizer is not Qwen's"):
        jt.save_pretrained(tiny("qwen2"), "out", LETTERS)


def test_bfloat16_stays_bfloat16_and_a_wider_weight_is_not_rounded():
    half = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), tiny("gpt2"))
    assert not jt.diff(half, reloaded(half, dtype="bfloat16"))
    assert written_config()["dtype"] == "bfloat16"
    assert Path("out/model.safetensors").stat().st_size < 3 * jt.count_params(half)
    mixed = jt.select(half, "norm.scale").set(tiny("gpt2").norm.scale)
    assert np.array_equal(reloaded(mixed).norm.scale, mixed.norm.scale)
    assert written_config()["dtype"] == "float32"


def test_stale_files_go_and_other_files_stay():
    stale = ["model-00001-of-00002.safetensors", "part.safetensors", "adapter_config.json"]
    stale += ["adapter_model.safetensors", "chat_template.jinja", "special_tokens_map.json"]
    others = ["README.md", "run.safetensors", "logs/config.json"]
    for name in stale + others:
        Path("out", name).parent.mkdir(exist_ok=True)
        Path("out", name).write_text("{}")
    index = {"weight_map": {"a": "part.safetensors", "b": "README.md"}}
    Path("out/model.safetensors.index.json").write_text(json.dumps(index))
    jt.save_pretrained(tiny("gpt2"), "out", LETTERS)
    new = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
    new += ["tokenizer_config.json", "logs"]
    assert set(files_in("out")) == {Path("out", name) for name in new + others}


@pytest.mark.parametrize("failing_move", [None, 1, 7])
def test_a_failure_leaves_the_folder_as_it_was(monkeypatch, failing_move):
    jt.save_pretrained(tiny("gpt2"), "out", LETTERS)
    before = files_in("out")
    moves = iter(range(100))
    rename = Path.rename

    def fail(*args):
        raise OSError("The disk is full.")

    def rename_or_fail(source, target):
        return fail() if next(moves) == failing_move else rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_or_fail)
    if failing_move is None:
        monkeypatch.setattr(model_writer, "_write_json", fail)
    with pytest.raises(OSError, match="disk is full"):
        jt.save_pretrained(tiny("llama"), "out", LETTERS)
    assert files_in("out") == before


@pytest.mark.parametrize(
    "fill, message",
    [
        (lambda: Path("config.json").write_text('{"mine": 1}'), "not a model's config"),
        (lambda: jt.save({"w": 1}, "model.safetensors"), "is from jt.save"),
        (lambda: Path("config.json").write_text(WITH_IMAGES), "has an image encoder"),
        (lambda: Path("tokenizer.json").write_text("{}"), "holds a tokenizer"),
    ],
)
def test_a_file_that_would_be_lost_or_would_mislead_stops_the_save(fill, message):
    fill()
    before = files_in(".")
    with pytest.raises(FileExistsError, match=message):
        jt.save_pretrained(tiny("gpt2"), ".")
    assert files_in(".") == before


def test_a_snapshot_in_the_hubs_cache_is_not_replaced():
    jt.save_pretrained(tiny("gpt2"), "original")
    snapshot = Path("hub/models--someone--tiny/snapshots", "a" * 40)
    snapshot.parent.mkdir(parents=True)
    Path("original").rename(snapshot)
    before = files_in("hub")
    with pytest.raises(FileExistsError, match="hub's cache"):
        jt.save_pretrained(tiny("llama"), snapshot)
    assert files_in("hub") == before


def test_jt_save_does_not_replace_the_weights_of_a_pretrained_model():
    jt.save_pretrained(tiny("gpt2"), "out")
    before = files_in("out")
    with pytest.raises(FileExistsError, match="weights of the pretrained model"):
        jt.save({"w": 1}, "out/model.safetensors")
    assert files_in("out") == before

    Path("out/model.safetensors").unlink()  # a file of its own may lie beside any config.json
    for value in (1, 2):
        jt.save({"w": value}, "out/model.safetensors")
    assert jt.load("out/model.safetensors") == {"w": 2}


def test_a_quantized_model_is_told_to_dequantize():
    with pytest.raises(ValueError, match=r"jt\.dequantize"):
        jt.save_pretrained(jt.quantize(tiny("gpt2"), "blocks.0.mlp", tolerance=None), "out")


def test_a_wrong_argument_is_named():
    with pytest.raises(TypeError, match="returns \\(model, tokenizer\\)"):
        jt.save_pretrained((tiny("gpt2"), LETTERS), "out")
    with pytest.raises(TypeError, match="folder comes second"):
        jt.save_pretrained(tiny("gpt2"), LETTERS, "out")
    with pytest.raises(ValueError, match="has 40 tokens, but the model has only 31"):
        jt.save_pretrained(tiny("gpt2"), "out", CharTokenizer("".join(map(chr, range(40)))))


def test_saving_makes_no_second_copy_of_the_weights():
    model = jt.select(built(width=256, layers=6), "blocks").apply(nn.Stack.of)
    jt.save_pretrained(tiny("gpt2"), "out")  # so that nothing is imported below
    tracemalloc.start()
    jt.save_pretrained(model, "out")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.25 * 4 * jt.count_params(model)
