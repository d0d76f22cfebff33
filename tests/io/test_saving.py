import collections
import functools
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
import tokenizers

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.data.tokenizers import ByteTokenizer
from jaxtutor.training.loop import Run
from tests.support import PROMISES, close

TOKENS, KEY = [3, 0, 41, 0, 5, 9], jax.random.key(0)


def again(tree, **options):
    jt.save(tree, "model.safetensors", **options)
    return jt.load("model.safetensors", **options)


def test_a_tied_and_edited_model_gives_the_same_logits_in_a_new_process(model):
    edited = jt.lora(jt.lora(model, "embedding", 2, key=KEY), "**.qkv", 2, key=KEY, parts=[0])
    edited = jt.select(edited, "**@LoRA.up").apply(lambda weight: weight + 0.1)
    edited = jt.ablate(jt.ablate_heads(edited, [(0, 1)]), "blocks.1.mlp@MLP", positions=0)
    edited = jt.linearize(edited, "blocks.2.mlp", TOKENS)
    edited = fx.Seed(jt.select(edited, "embed.dropout.rate").set(0.5), KEY)
    jt.save(edited, "tuned.safetensors", jt.TextData.from_text("abc" * 9).tokenizer)
    code = f"""
import jaxtutor as jt, json
model, tokenizer = jt.load("tuned.safetensors")
print(json.dumps([model({TOKENS}).tolist(), tokenizer.encode("cab"), jt.count_params(model)]))
"""
    logits, ids, count = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    close(logits, edited(TOKENS), atol=1e-6)
    assert (ids, count) == ([2, 0, 1], jt.count_params(edited))


def test_a_pretrained_tokenizer_and_a_capturing_stack_round_trip(modern, gpt2):
    stack = jt.select(modern, "blocks").apply(
        lambda blocks: nn.Stack.of(map(nn.Checkpoint, blocks))
    )
    saved = jt.capture(stack, "**.pattern")
    loaded, tokenizer = again((saved, gpt2[1]))
    assert not jt.diff(saved, loaded) and jax.tree.structure(saved) == jax.tree.structure(loaded)
    assert tokenizer.encode("The capital") == [464, 3139]


def test_odd_values_round_trip():
    shared, deep = jnp.ones(3), 1.5
    for _ in range(1200):
        deep = [deep]
    tree = {
        "a": shared,
        (1, "b"): collections.OrderedDict(z=shared, y=None),
        "view": np.arange(6).reshape(2, 3).T,
        "arrays": [
            jnp.ones(2, dtype) for dtype in (jnp.bfloat16, jnp.float8_e4m3fn, jnp.int4, complex)
        ],
        "scalars": [
            jnp.full(2, 2.0),
            jnp.float32(2),
            np.float32(1),
            float("inf"),
            jnp.ones((0, 2)),
        ],
        "keys": [KEY, jax.random.PRNGKey(1), jax.random.key(2, impl="rbg")],
        "__metadata__": jnp.zeros(1),
        "state": optax.adam(0.1).init({"w": jnp.ones(2)}),
        "types": [jnp.bfloat16, np.float32, np.dtype("int8")],
        "deep": deep,
    }
    loaded = again(tree)
    assert not jt.diff(tree, loaded)
    assert loaded["a"] is loaded[1, "b"]["z"]
    assert [scalar.weak_type for scalar in loaded["scalars"][:2]] == [True, False]


def double(x):
    return 2 * x


def test_functions_are_stored_by_name_and_only_safe_ones_are_looked_up():
    known = nn.Sequential([functools.partial(jax.nn.leaky_relu, negative_slope=0.5), jnp.square])
    assert again(known)(-4.0) == 4
    jt.save(nn.Lambda(double), "named")
    with pytest.raises(ValueError, match=r"functions=\{'double'"):
        jt.load("named")
    assert jt.load("named", functions={"double": double})(2) == 4
    unnamed = nn.Sequential([lambda x: x + 1])
    with pytest.raises(TypeError, match=r"^0\.function is a function with no name"):
        jt.save(unnamed, "unnamed")
    assert again(unnamed, functions={"next": unnamed[0].function})(1) == 2


class CallableTokenizer:
    """As those of transformers are."""

    __call__ = encode = decode = str


def test_a_near_miss_is_told_what_to_pass():
    layer, data = nn.Identity(), jt.TextData.from_text("abc" * 9)
    run = Run(layer, [], None)
    for model, tokenizer, advice in [
        (run, None, r"jt\.save\(run\.model"),
        (run, data.tokenizer, r"jt\.save\(run\.model"),
        (layer, data, r"data\.tokenizer"),
        (layer, tokenizers.Tokenizer(tokenizers.models.BPE()), "jt.load_pretrained returns"),
        ((layer, CallableTokenizer()), None, "jt.load_pretrained returns"),
    ]:
        with pytest.raises(TypeError, match=advice):
            jt.save(model, "model", tokenizer)
    with pytest.raises(TypeError, match="path comes second"):
        jt.save(layer, data.tokenizer, "model")


def test_a_tokenizer_beside_a_model_changes_no_path():
    jt.save({"w": np.ones(2)}, "model", ByteTokenizer())
    assert [*safetensors.numpy.load_file("model")] == ["w"]
    with pytest.raises(TypeError, match=r"^w is a range"):
        jt.save({"w": range(2)}, "model", ByteTokenizer())


def tamper(path, old, new):
    with safetensors.safe_open(path, "numpy") as file:
        text = file.metadata()["jaxtutor"]
    assert old in text
    tensors = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(tensors, path, {"jaxtutor": text.replace(old, new)})


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("jaxtutor:Lambda", "planted:Layer", r"needs the class planted\.Layer"),
        ("jaxtutor:Lambda", "subprocess:Popen", r"needs the class subprocess\.Popen"),
        ("jax.nn:relu", "os:system", "'os:system'"),
        ('"version":1', '"version":2', "format version 2"),
        ('"function"]', '"other"]', r"fields \['function', 'other'\]"),
    ],
)
def test_a_file_can_name_only_what_is_defined(tmp_path, monkeypatch, old, new, message):
    (tmp_path / "planted.py").write_text("class Layer: ...")
    monkeypatch.syspath_prepend(tmp_path)
    jt.save(nn.Lambda(jax.nn.relu), "model")
    tamper("model", old, new)
    with pytest.raises(ValueError, match=message):
        jt.load("model")
    assert "planted" not in sys.modules


def test_an_attribute_that_would_be_lost_is_refused():
    class Hoarder(nn.Layer):
        def __post_init__(self):
            object.__setattr__(self, "factor", 3)

    with pytest.raises(TypeError, match="attribute factor, which is no field"):
        again(Hoarder())


def test_loading_runs_no_constructor():
    class Twofold(nn.Layer):
        weight: jax.Array

        def __post_init__(self):
            object.__setattr__(self, "weight", 2 * self.weight)

    assert again(Twofold(jnp.ones(()))).weight == 2
    tamper("model.safetensors", f"{__name__}:", "notebook:")
    with pytest.raises(ValueError, match=r"needs the class notebook\..*Twofold"):
        jt.load("model.safetensors")


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-3], lambda content: content[:-1] + b"\x01", lambda _: b""]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    path = tmp_path / "model"
    jt.save(nn.LayerNorm.init(4), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="model is damaged"):
        jt.load(path)


def test_a_failed_save_leaves_the_older_file_and_nothing_else(tmp_path, monkeypatch):
    def fill_the_disk(tensors, path, header):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    jt.save({"w": 1}, "model")
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        jt.save({"w": 2}, "model")
    assert jt.load("model") == {"w": 1} and [path.name for path in tmp_path.iterdir()] == ["model"]


# Files store these names, so each must keep its name wherever its module moves.
SAVED_NAMES = """
Ablate After Ask Attention Before Block Branch ByteTokenizer Capture CharTokenizer Checkpoint
Collect Dropout Embed Emit Frozen Identity Lambda LayerNorm Linear Linearized LoRA MLP
ParallelBlock Patch PretrainedTokenizer Product Provide QKV RMSNorm Random Residual RoPE Seed
Sequential SoftCap Softmax Stack State Stateful Steer Sum Transformer TransformerConfig Unembed
Window exact_gelu
"""


def test_importing_load_is_enough_to_define_what_a_saved_model_may_name():
    script = """
import sys
from jaxtutor import load
from jaxtutor.tree.registry import registered

print(*[name for name in sys.argv[1:] if registered(f"jaxtutor:{name}") is None])
"""
    command = [sys.executable, "-c", script, *SAVED_NAMES.split()]
    missing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert missing.split() == []


def test_a_file_in_format_1_still_loads():
    saved = jt.load(PROMISES / "model-1.safetensors")
    for model, logits in zip(saved["models"], saved["logits"], strict=True):
        close(model(saved["tokenizer"].encode("abca")), logits)
    assert saved["others"][-1].encode("b a") == [1, 0]
