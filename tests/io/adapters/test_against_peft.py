"""Adapters that go out to the real PEFT, and adapters that come in from it."""

import json
from pathlib import Path

import pytest

import jaxtutor as jt
from tests.io.export.models import KEY, LLAMA, built, logits, tiny, trained
from tests.io.export.peers import import_peft, import_transformers, logits_of
from tests.support import close, import_torch

pytestmark = [pytest.mark.reference, pytest.mark.filterwarnings("ignore")]

EAGER = {"attn_implementation": "eager"}


def loaded_base(family):
    jt.save_pretrained(tiny(family), "base")
    return jt.load_pretrained("base")[0]


def check_opens_in_peft(model, folder="adapter"):
    jt.save_pretrained(model, folder)
    expected = logits(model)
    theirs = import_peft().AutoPeftModelForCausalLM.from_pretrained(folder, **EAGER)
    close(logits_of(theirs), expected)
    options = json.loads(Path(folder, "adapter_config.json").read_text())
    if "lm_head" not in options["target_modules"] or not model.config.tied:
        # PEFT would add a tied table's adapter twice, and warns about that.
        close(logits_of(theirs.merge_and_unload()), expected)
    plain = import_transformers().AutoModelForCausalLM.from_pretrained(folder, **EAGER)
    close(logits_of(plain), expected)
    return options


def shifted(model, where):
    return jt.select(model, where).apply(lambda array: array + 0.2 * array[::-1])


@pytest.mark.parametrize(
    "family, where, changed",
    [
        ("gpt2", ["blocks", "embedding", "embed.position_table"], None),
        ("gpt_neox", ["blocks", "unembed"], ["blocks.0.attention.qkv.bias", "norm.scale"]),
        ("gemma2", ["embedding", "**.query"], None),
        ("qwen2", ["**.value"], ["embedding", "blocks.1.attention.qkv.key.bias"]),
        ("mixtral", ["**.attention"], None),
    ],
)
def test_an_adapter_goes_out_on_the_base_that_it_came_from(family, where, changed):
    model = jt.lora(loaded_base(family), where, 2, key=KEY, alpha=3)
    model = trained(jt.lora(model, "blocks.1.attention.out", 3, key=KEY))
    options = check_opens_in_peft(shifted(model, changed) if changed else model)
    assert options["base_model_name_or_path"] == str(Path("base").absolute())


def test_an_adapter_on_a_model_from_here_goes_out_with_its_base():
    fused = built(**LLAMA | {"kv_heads": None})
    options = check_opens_in_peft(trained(jt.lora(fused, "**.qkv", 2, key=KEY, parts=[0, 2])))
    assert options["target_modules"] == ["q_proj", "v_proj"]


PATTERNS = {"rank_pattern": {"1.self_attn.v_proj": 5}, "alpha_pattern": {"^model.*0.*q_proj": 1}}
TABLES = ["embed_tokens", "lm_head"]


@pytest.mark.parametrize(
    "family, options, is_tied",
    [
        ("gpt2", {"target_modules": "all-linear", "bias": "all", "lora_dropout": 0.5}, True),
        ("gpt2", {"target_modules": ["wte", "wpe"], "modules_to_save": ["ln_1"]}, False),
        ("gpt_neox", {"layers_to_transform": [1], "bias": "lora_only"}, False),
        ("llama", {"target_modules": r".*\.[qv]_proj", "use_rslora": True, **PATTERNS}, False),
        ("gemma", {"target_modules": TABLES}, False),
        ("gemma", {"target_modules": TABLES, "ensure_weight_tying": True}, True),
        ("qwen2", {"modules_to_save": ["lm_head"]}, False),
        ("qwen2", {"modules_to_save": TABLES, "ensure_weight_tying": True}, True),
    ],
)
def test_an_adapter_comes_in_and_goes_out_again(family, options, is_tied):
    peft, torch = import_peft(), import_torch()
    jt.save_pretrained(tiny(family), "base")
    base = import_transformers().AutoModelForCausalLM.from_pretrained("base", **EAGER)
    theirs = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", r=2, **options))
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in theirs.parameters():
            if weight.requires_grad:
                weight += 0.1 * torch.randn_like(weight)
    theirs.save_pretrained("theirs")

    ours, _ = jt.load_pretrained("theirs")
    close(logits(ours), logits_of(theirs))
    assert ours.config.tied == is_tied
    # A tied adapter is two parameters in PEFT, which share their memory.
    sizes = {w.data_ptr(): w.numel() for w in theirs.parameters() if w.requires_grad}
    assert jt.count_params(ours, trainable=True) == sum(sizes.values())
    jt.save_pretrained(ours, "again")
    assert not Path("again/base_of_adapter").exists()
    again = peft.AutoPeftModelForCausalLM.from_pretrained("again", **EAGER)
    close(logits_of(again), logits_of(theirs))


def test_an_adapter_may_add_tokens():
    peft = import_peft()
    jt.save_pretrained(tiny("llama"), "base")
    base = import_transformers().AutoModelForCausalLM.from_pretrained("base", **EAGER)
    base.resize_token_embeddings(34)
    theirs = peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False))
    theirs.save_pretrained("theirs")
    close(logits(jt.load_pretrained("theirs")[0]), logits_of(theirs))
