import json
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.data.tokenizers import CharTokenizer
from tests.io import test_hub
from tests.io.export.models import KEY, built, logits, tiny, trained
from tests.support import close

pytestmark = pytest.mark.filterwarnings("ignore:.*no tokenizer.json")

hub = test_hub.hub
QKV = "blocks.*.attention.qkv"
CONFIG = Path("adapter/adapter_config.json")


def adapted(model, where=QKV):
    return trained(jt.lora(model, where, 2, key=KEY, alpha=5))


@pytest.fixture
def tuned():
    """An adapted GPT-2 in the folder "adapter", whose base is in the folder "base"."""
    jt.save_pretrained(tiny("gpt2"), "base", CharTokenizer("abc"))
    model = adapted(jt.load_pretrained("base")[0], [QKV, "embedding"])
    jt.save_pretrained(model, "adapter")
    return model


def named_base():
    return json.loads(CONFIG.read_text())["base_model_name_or_path"]


def set_options(**options):
    CONFIG.write_text(json.dumps(json.loads(CONFIG.read_text()) | options))


def has_weights_of(first, second):
    return all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(second)))


def test_an_adapter_loads_unchanged_with_the_tokenizer_of_its_base(tuned):
    loaded, tokenizer = jt.load_pretrained("adapter")
    assert not jt.diff(tuned, loaded)
    assert tokenizer.encode("cab") == [2, 0, 1]
    assert sorted(path.name for path in Path("adapter").iterdir()) == [
        "adapter_config.json",
        "adapter_model.safetensors",
    ]


def test_a_loaded_adapter_trains_saves_and_still_names_its_base(tuned):
    loaded, _ = jt.load_pretrained("adapter")
    data = jt.TextData.from_text("".join(map(chr, range(65, 96))) * 20)
    model = jt.train(loaded, data, steps=2, batch=2, optimizer=optax.sgd(0.1)).model
    assert {path.rpartition("@")[2] for path in jt.diff(loaded, model).changed} == {
        "LoRA.down",
        "LoRA.up",
    }
    jt.save(model, "tuned.safetensors")
    jt.save_pretrained(jt.load("tuned.safetensors"), "adapter")
    assert named_base() == str(Path("base").absolute())
    assert not jt.diff(model, jt.load_pretrained("adapter")[0])
    jt.save_pretrained(jt.merge_lora(model), "adapter")
    assert not jt.diff(jt.merge_lora(model), jt.load_pretrained("adapter")[0])


def test_an_adapter_names_a_hub_base_and_its_revision_and_loads_from_the_hub(hub):
    model = adapted(jt.load_pretrained("someone/tiny", revision="v1")[0], "blocks.3.mlp")
    jt.save_pretrained(model, "adapter")
    assert (named_base(), json.loads(CONFIG.read_text())["revision"]) == ("someone/tiny", "v1")
    assert not jt.diff(model, jt.load_pretrained("adapter")[0])
    shutil.move(hub.folder, "base")
    shutil.copytree("adapter", hub.folder)
    assert has_weights_of(model, jt.load_pretrained("someone/adapter", base="base")[0])
    hub.broken.add("adapter_config.json")
    assert has_weights_of(model, jt.load_pretrained("someone/adapter", base="base")[0]), "offline"


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda model: jt.select(model, f"{QKV}.weight").apply(lambda w: -w), "other values at"),
        (lambda model: jt.select(model, "**.eps").set(0.5), "it differs at blocks.0"),
        (lambda model: shutil.rmtree("base") or model, "can't be opened"),
        (lambda model: jt.save_pretrained(built(width=8), "base", CharTokenizer("a")) or model, ""),
    ],
)
def test_a_base_that_changed_is_written_too(tuned, change, reason):
    model = change(tuned)
    with pytest.raises(ValueError, match=f"can't be the adapter's base.*{reason}"):
        jt.save_pretrained(model, "adapter", base=Path("base"))
    with pytest.warns(UserWarning, match=f"{reason}.*So the base is written"):
        jt.save_pretrained(model, "adapter")
    shutil.move("adapter", "moved")
    assert has_weights_of(model, jt.load_pretrained("moved")[0])


def test_adapters_in_a_stack_and_on_separate_projections_keep_their_logits():
    stack = jt.select(built(kv_heads=4), "blocks").apply(nn.Stack.of)
    model = adapted(adapted(stack, ["**.query", "**.value"]), "**.value")
    jt.save_pretrained(model, "adapter")
    close(logits(jt.load_pretrained("adapter")[0]), logits(model))


def test_a_base_that_moved_or_changed_can_be_named(tuned):
    shutil.move("base", "elsewhere")
    with pytest.raises(FileNotFoundError, match=r"is for the base model .*base=\.\.\."):
        jt.load_pretrained("adapter")
    assert has_weights_of(tuned, jt.load_pretrained("adapter", base="elsewhere")[0])
    jt.save_pretrained(jax.tree.map(lambda weight: -weight, tiny("gpt2")), "base")
    with pytest.raises(ValueError, match="weights have changed since"):
        jt.load_pretrained("adapter")
    jt.save_pretrained(tuned, "adapter", base="elsewhere")
    assert named_base() == str(Path("elsewhere").absolute())


def test_an_adapter_does_not_replace_its_own_base(tuned):
    with pytest.raises(FileExistsError, match="holds the base model"):
        jt.save_pretrained(tuned, "base", CharTokenizer("abc"))


def test_a_model_beside_an_adapter_is_its_base_unless_it_differs_from_the_named_one(tuned):
    shutil.copytree("base", "adapter", dirs_exist_ok=True)
    assert has_weights_of(tuned, jt.load_pretrained("adapter")[0])
    jt.save_pretrained(jt.merge_lora(tuned), "merged")
    shutil.copytree("merged", "adapter", dirs_exist_ok=True)
    with pytest.raises(ValueError, match="holds both a model and a PEFT adapter"):
        jt.load_pretrained("adapter")
    assert has_weights_of(tuned, jt.load_pretrained("adapter", base="base")[0])


def test_what_cannot_be_applied_is_refused_by_name(tuned):
    original = CONFIG.read_text()
    for options, message in [
        ({"use_dora": True}, "use_dora to True"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights to 'pissa'"),
        ({"peft_type": "IA3"}, "peft_type to 'IA3'"),
        ({"task_type": "SEQ_CLS"}, "task_type to 'SEQ_CLS'"),
        ({"target_parameters": ["gate_up_proj"]}, "target_parameters"),
        ({"a_later_variant": {"on": 1}}, "a_later_variant"),
        ({"r": 3}, "gives the rank 3"),
        ({"layers_to_transform": 0}, "layers_to_transform leave out"),
        ({"base_model_name_or_path": None}, "does not name its base"),
    ]:
        CONFIG.write_text(original)
        set_options(**options)
        with pytest.raises(ValueError, match=message):
            jt.load_pretrained("adapter")


def test_an_adapter_on_the_wrong_base_or_on_experts_is_refused(tuned):
    jt.save_pretrained(built(width=8), "narrow")
    with pytest.raises(ValueError, match="trained on another model"):
        jt.load_pretrained("adapter", base="narrow")
    with pytest.raises(ValueError, match=r"blocks\.0\.mlp\.router\.weight.*merge_lora"):
        jt.save_pretrained(adapted(tiny("mixtral"), "blocks.0.mlp"), "out")
