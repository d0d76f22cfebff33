import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxtutor as jt
from tests.models import reference
from tests.support import ROOT

IDS = [3, 0, 11, 7, 3]
TENSORS = reference.random_tensors()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return jt.load_pretrained(reference.write_checkpoint(tmp_path_factory.mktemp("gpt2"), TENSORS))


def test_real_gpt2_matches_transformers(gpt2):
    # From transformers 5.27 on PyTorch, in float32.
    model, tokenizer = gpt2
    ids = tokenizer.encode("The capital of France is")
    assert ids == [464, 3139, 286, 4881, 318]
    assert jt.count_params(model) == 124_439_808
    with jax.default_matmul_precision("highest"):
        logits, best = jax.lax.top_k(model(ids)[-1], 5)
        new = jt.generate(model, ids, max_new_tokens=16, temperature=0)
    assert best.tolist() == [262, 783, 257, 4881, 6342]
    expected = [-100.24978, -100.81754, -100.8555, -101.21019, -101.21424]
    np.testing.assert_allclose(logits, expected, atol=1e-3, rtol=0)
    republic = [262, 3139, 286, 262, 4141, 2066]
    assert new.tolist() == [*republic, 11, 290, *republic, 318, 262]
    assert tokenizer.decode(new).startswith(" the capital of the French Republic, and")


def test_the_tokenizer_round_trips_any_text(gpt2):
    for text in ["naïve ☃\n  x", "", "<|endoftext|>a"]:
        assert gpt2[1].decode(gpt2[1].encode(text)) == text
    with pytest.raises(ValueError, match="60000 is outside"):
        gpt2[1].decode([60000])


def test_a_folder_matches_numpy(tiny):
    model, tokenizer = tiny
    assert tokenizer.encode("w3 w0 w11 w7 w3") == IDS, "the file's truncation must not apply"
    np.testing.assert_allclose(model(IDS), reference.forward(TENSORS, IDS)[0], atol=1e-4)


def test_ablating_matches_numpy(tiny):
    edited = jt.ablate_heads(jt.ablate_heads(tiny[0], [(10, 1), (2, 0)]), [(2, 1)])
    expected, _ = reference.forward(TENSORS, IDS, ablated={(10, 1), (2, 0), (2, 1)})
    np.testing.assert_allclose(edited(IDS), expected, atol=1e-4)


def test_captured_patterns_match_numpy(tiny):
    _, acts = jt.capture(tiny[0], "blocks.*.attention.pattern")(IDS)
    assert list(acts) == [f"blocks.{i}.attention.pattern" for i in range(reference.LAYERS)]
    for (layer, head), pattern in reference.forward(TENSORS, IDS)[1].items():
        np.testing.assert_allclose(
            acts[f"blocks.{layer}.attention.pattern"][head], pattern, atol=1e-4
        )


@pytest.mark.parametrize("dtype", [np.float16, jax.numpy.bfloat16])
def test_prefixed_half_precision_weights_load_as_float32(tmp_path, dtype):
    halves = {f"transformer.{name}": value.astype(dtype) for name, value in TENSORS.items()}
    model, _ = jt.load_pretrained(str(reference.write_checkpoint(tmp_path, halves)))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(model)} == {"float32"}
    np.testing.assert_allclose(model.embedding, TENSORS["wte.weight"], rtol=1e-2)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"model_type": "bert"}, "model_type 'bert'"),
        ({"scale_attn_weights": False}, "scale_attn_weights to False"),
        ({"activation_function": "mish"}, "'mish'"),
        ({"n_layer": 12}, r"no tensor h\.11\."),
        ({"n_layer": 3}, "more layers than the 3"),
        ({"n_positions": 4}, r"wpe\.weight .* is \(10, 8\), but config\.json implies \(4, 8\)"),
    ],
)
def test_a_config_that_would_mislead_is_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        jt.load_pretrained(reference.write_checkpoint(tmp_path, TENSORS, **options))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_or_missing_file_is_named(tmp_path, name):
    path = reference.write_checkpoint(tmp_path, TENSORS) / name
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=name):
        jt.load_pretrained(tmp_path)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=f"has no {name}"):
        jt.load_pretrained(tmp_path)


def test_no_network_says_so(tmp_path):
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    code = "import jaxtutor as jt; jt.load_pretrained('openai-community/gpt2')"
    done = subprocess.run([sys.executable, "-c", code], env=env, cwd=ROOT, capture_output=True)
    assert b"ConnectionError: Could not get config.json" in done.stderr
