import functools
import json

import huggingface_hub
import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import jaxtutor as jt
from tests.io import reference
from tests.support import ROOT, lacking

IDS = [3, 0, 11, 7, 3]
# From transformers 5.27 on PyTorch, in float32.
PUBLISHED = json.loads((ROOT / "tests/io/published.json").read_text("utf-8"))
TENSORS = reference.random_tensors()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return jt.load_pretrained(reference.write_checkpoint(tmp_path_factory.mktemp("gpt2"), TENSORS))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_real_checkpoint_matches_transformers(name):
    try:
        model, tokenizer = jt.load_pretrained(name)
    except (ConnectionError, FileNotFoundError):
        (lacking if "gpt2" in name else pytest.skip)(f"{name} is out of reach")
    expected, ids = PUBLISHED[name], tokenizer.encode("The capital of France is")
    assert ids == expected["ids"]
    assert jt.count_params(model) == expected["params"]
    with jax.default_matmul_precision("highest"):
        logits, best = jax.lax.top_k(model(ids)[-1], 5)
        new = jt.generate(model, ids, max_new_tokens=16, temperature=0)
    assert best.tolist() == expected["best"]
    tolerance = 1e-2 if "pythia" in name else 1e-3
    np.testing.assert_allclose(logits, expected["logits"], atol=tolerance, rtol=0)
    assert new.tolist() == expected["greedy"]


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
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx to True"),
        ({"is_causal": False}, "is_causal to False"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "own code"),
        ({"tie_word_embeddings": False}, "no tensor lm_head.weight"),
        ({"model_type": "llama"}, "does not give 'num_hidden_layers'"),
        ({"activation_function": "mish"}, "'mish'"),
        ({"n_layer": 12}, r"no tensor h\.11\."),
        ({"n_layer": 3}, "96 tensors that config.json gives no use for"),
        ({"n_positions": 4}, r"wpe\.weight .* is \(10, 8\), but config\.json implies \(4, 8\)"),
    ],
)
def test_a_config_that_would_mislead_is_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        jt.load_pretrained(reference.write_checkpoint(tmp_path, TENSORS, **options))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_file_is_named(tmp_path, name):
    path = reference.write_checkpoint(tmp_path, TENSORS) / name
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=name):
        jt.load_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_missing_file_is_named(tmp_path, name):
    (reference.write_checkpoint(tmp_path, TENSORS) / name).unlink()
    with pytest.raises(FileNotFoundError, match=f"has no {name}"):
        jt.load_pretrained(tmp_path)


def test_weights_load_without_a_tokenizer(tmp_path):
    (reference.write_checkpoint(tmp_path, TENSORS) / "tokenizer.json").unlink()
    with pytest.warns(UserWarning, match="has no tokenizer.json"):
        assert jt.load_pretrained(tmp_path)[1] is None


def test_a_tied_table_may_be_stored_twice_but_not_differently(tmp_path):
    table = TENSORS["wte.weight"]
    model, _ = jt.load_pretrained(
        reference.write_checkpoint(tmp_path, TENSORS | {"lm_head.weight": table})
    )
    assert jt.count_params(model) == sum(tensor.size for tensor in TENSORS.values())
    with pytest.raises(ValueError, match=r"lm_head\.weight differs"):
        jt.load_pretrained(
            reference.write_checkpoint(tmp_path, TENSORS | {"lm_head.weight": -table})
        )


def test_shards_load_and_a_missing_or_outside_one_is_named(tmp_path, tiny):
    (reference.write_checkpoint(tmp_path, TENSORS) / "model.safetensors").unlink()
    shards = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(TENSORS)}
    for shard in set(shards.values()):
        save_file({k: v for k, v in TENSORS.items() if shards[k] == shard}, tmp_path / shard)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    assert not jt.diff(jt.load_pretrained(tmp_path)[0], tiny[0])
    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="has no part-1"):
        jt.load_pretrained(tmp_path)
    index.write_text(json.dumps({"weight_map": {"wte.weight": "../other.safetensors"}}))
    with pytest.raises(ValueError, match="not a file beside it"):
        jt.load_pretrained(tmp_path)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"_orig_mod.transformer.{name}",
        lambda name: f"module._orig_mod.{name}",
        lambda name: name.replace(".attn.", "._orig_mod.attn."),
    ],
)
def test_weights_saved_from_a_compiled_model_load(tmp_path, rename):
    renamed = {rename(name): tensor for name, tensor in TENSORS.items()}
    model, _ = jt.load_pretrained(reference.write_checkpoint(tmp_path, renamed))
    np.testing.assert_allclose(model(IDS), reference.forward(TENSORS, IDS)[0], atol=1e-4)


def test_two_names_for_one_weight_are_refused(tmp_path):
    tensors = TENSORS | {"_orig_mod.wpe.weight": -TENSORS["wpe.weight"]}
    with pytest.raises(ValueError, match="two names for one weight"):
        jt.load_pretrained(reference.write_checkpoint(tmp_path, tensors))


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors"])
def test_an_incomplete_adapter_is_refused_with_or_without_its_base(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ValueError, match="PEFT adapter"):
        jt.load_pretrained(tmp_path)
    with pytest.raises(ValueError, match="PEFT adapter"):
        jt.load_pretrained(reference.write_checkpoint(tmp_path, TENSORS))


def test_no_network_says_so(tmp_path, monkeypatch):
    download = huggingface_hub.hf_hub_download
    offline = functools.partial(download, local_files_only=True, cache_dir=tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(ConnectionError, match=r"Could not get config\.json"):
        jt.load_pretrained("openai-community/gpt2")


def test_each_loader_points_to_the_other():
    jt.save({"w": 1}, "model.safetensors")
    with pytest.raises(FileNotFoundError, match=r"use jt\.load\."):
        jt.load_pretrained("model.safetensors")
    with pytest.raises(FileNotFoundError, match=r"use jt\.load_pretrained"):
        jt.load("openai-community/gpt2")


@pytest.mark.parametrize(
    "in_config, generation_config, expected",
    [
        (None, None, ()),
        (0, None, (0,)),
        ([5, 2, 5], None, (5, 2)),
        (50256, None, ()),
        (1, {"eos_token_id": [7, 3]}, (7, 3)),
        (1, {"eos_token_id": 4}, (4,)),
        (1, {"eos_token_id": None}, ()),
        (1, {"do_sample": True}, ()),
    ],
)
def test_end_tokens_come_from_the_generation_config_or_else_the_config(
    tmp_path, in_config, generation_config, expected
):
    reference.write_checkpoint(tmp_path, TENSORS, eos_token_id=in_config)
    if generation_config:
        (tmp_path / "generation_config.json").write_text(json.dumps(generation_config))
    assert jt.load_pretrained(tmp_path)[0].config.end_tokens == expected


def test_an_end_token_that_is_no_id_is_refused(tmp_path):
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": ["</s>"]}')
    with pytest.raises(ValueError, match=r"generation_config\.json: eos_token_id is \['</s>'\]"):
        jt.load_pretrained(reference.write_checkpoint(tmp_path, TENSORS))


def test_end_tokens_can_be_set_and_are_saved(tiny):
    end_tokens = jt.select(tiny[0], "config.end_tokens")
    jt.save(end_tokens.set((np.int32(3), 11)), "model.safetensors")
    assert jt.load("model.safetensors").config.end_tokens == (3, 11)
    for wrong, message in [((12,), "outside"), ((-1,), "whole number"), (3, "a tuple")]:
        with pytest.raises(ValueError, match=message):
            end_tokens.set(wrong)
