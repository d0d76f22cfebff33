import json
from pathlib import Path

import pytest

import jaxtutor as jt
from jaxtutor.data.tokenizers import PretrainedTokenizer
from jaxtutor.io.export.tokenizer_writer import tokenizer_files
from jaxtutor.io.hub import PretrainedFiles
from jaxtutor.io.pretrained import fetch
from jaxtutor.io.tokenizer_files import read_tokenizer
from tests.data.chat.support import CHATML, GEMMA, NAMED, TEMPLATES, tokenizer_json, turns
from tests.io.test_hub import NAME, hub  # noqa: F401
from tests.support import import_torch, lacking

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = [{"type": "function", "function": {"name": "f", "description": "<é> & 'x'"}}]


def tokenizer_in(files):
    source = PretrainedFiles(files)
    return read_tokenizer(source.get("tokenizer.json"), source)


def write_files(files, folder=Path("model")):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_bytes(tokenizer_json())
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def added_token(content, **flags):
    return {"content": content, "lstrip": False, "rstrip": False, "normalized": False} | flags


NEXT_ID = PretrainedTokenizer(tokenizer_json()).vocab_size
END_ID = PretrainedTokenizer(tokenizer_json()).encode("<end>")[0]
NAMED_TEMPLATES = [{"name": "tool_use", "template": CHATML}, {"name": "default", "template": GEMMA}]
LAYOUTS = {
    "a text": {"tokenizer_config.json": {"chat_template": GEMMA, "add_bos_token": True, **NAMED}},
    "a list": {"tokenizer_config.json": {"chat_template": NAMED_TEMPLATES, **NAMED}},
    "files": {
        "tokenizer_config.json": {"chat_template": "old", "pad_token": None, **NAMED},
        "chat_template.jinja": GEMMA + "\n",
        "additional_chat_templates/tool_use.jinja": CHATML,
    },
    "a map of tokens": {
        "tokenizer_config.json": {
            "chat_template": GEMMA,
            "bos_token": "<end>",
            "eos_token": added_token("</s>", __type="AddedToken"),
        },
        "special_tokens_map.json": {"bos_token": added_token("<s>")},
    },
    "added tokens": {
        "tokenizer_config.json": {
            "chat_template": GEMMA,
            "added_tokens_decoder": {
                END_ID: added_token("<end>", special=True, rstrip=True),
                NEXT_ID: added_token("<start>model", special=True),
            },
            **NAMED,
        },
        "special_tokens_map.json": {"bos_token": "<end>"},
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_template_and_the_tokens_are_found_and_survive_saving(layout):
    tokenizer = tokenizer_in(write_files(LAYOUTS[layout]))
    jt.save({}, "saved.safetensors", tokenizer)
    _, loaded = jt.load("saved.safetensors")
    assert loaded == tokenizer and hash(loaded) == hash(tokenizer)
    assert loaded.special_tokens == NAMED and loaded.chat_template.strip() == GEMMA
    ids = loaded.chat(turns("Hi"))
    if layout == "added tokens":
        assert ids[-3:-1] == [END_ID, NEXT_ID]
    else:
        assert loaded.decode(ids) == "<s><start>user\nHi<end>\n<start>model\n"


@pytest.mark.parametrize(
    "files, message",
    [
        ({"tokenizer_config.json": "{"}, "tokenizer_config.json is not valid JSON"),
        ({"special_tokens_map.json": []}, "special_tokens_map.json does not hold a JSON object"),
        ({"tokenizer_config.json": {"chat_template": 3}}, "chat_template is neither"),
        ({"tokenizer_config.json": {"eos_token": {}}}, "tokenizer_config.json .* 'content'"),
    ],
)
def test_a_damaged_file_is_named(files, message):
    with pytest.raises(ValueError, match=message):
        tokenizer_in(write_files(files))


def test_a_fetched_model_chats_offline(hub):  # noqa: F811
    files = {"tokenizer_config.json": NAMED, "chat_template.jinja": GEMMA}
    write_files(files, hub.folder)
    fetch(NAME)
    hub.broken.add("config.json")
    hub.asked.clear()
    _, tokenizer = jt.load_pretrained(NAME)
    assert (tokenizer.chat_template, tokenizer.special_tokens) == (GEMMA, NAMED)
    assert len(hub.asked) <= 1


def test_gpt2_has_the_tokens_that_transformers_gives_it_and_no_template(gpt2):
    _, tokenizer = gpt2
    names = ["bos_token", "eos_token", "unk_token"]
    assert tokenizer.special_tokens == dict.fromkeys(names, "<|endoftext|>")
    assert tokenizer.chat_template is None


def assert_same_as_transformers(source):
    import_torch()
    import transformers

    ours = tokenizer_in(source)
    theirs = transformers.AutoTokenizer.from_pretrained(source)
    assert ours.special_tokens == theirs.special_tokens_map
    thinking = turns(" Hi\n", "<think>cat</think> Hello 😀", '{{ "x" }}', "Bye", system="Be <b>")
    thinking[-1]["reasoning"] = "dog"
    for messages in (turns("Hi"), thinking, thinking[:-1]):
        for options in ({}, {"tools": TOOLS}, {"enable_thinking": False}, {"bos_token": "</s>"}):
            for opens in (True, False):
                options = options | {"add_generation_prompt": opens}
                expected = theirs.apply_chat_template(messages, return_dict=False, **options)
                assert ours.chat(messages, **options) == expected


@pytest.mark.reference
@pytest.mark.parametrize("name", [*TEMPLATES, *LAYOUTS])
def test_the_ids_are_those_of_transformers(name):
    files = LAYOUTS.get(name) or {
        "tokenizer_config.json": {"chat_template": TEMPLATES[name], **NAMED}
    }
    assert_same_as_transformers(write_files(files))


@pytest.mark.reference
def test_the_ids_of_a_real_chat_model_are_those_of_transformers():
    try:
        PretrainedFiles(SMOL).get("tokenizer_config.json")
    except ConnectionError:
        lacking("SmolLM2 needs the network, or a copy in the hub's cache")
    assert_same_as_transformers(SMOL)


# The expected sides are those of `AutoTokenizer` in transformers 5.23.
@pytest.mark.parametrize(
    "config, side_in_json, side",
    [
        ({}, None, "right"),
        ({"padding_side": "left"}, "right", "left"),
        ({}, "left", "left"),
        ({"tokenizer_class": "GemmaTokenizerFast"}, None, "left"),
        ({"tokenizer_class": "LlamaTokenizer", "padding_side": "right"}, None, "right"),
    ],
)
def test_the_side_on_which_transformers_pads_is_written_again(config, side_in_json, side):
    folder = write_files({"tokenizer_config.json": config})
    if side_in_json:
        backend = PretrainedTokenizer(tokenizer_json())._backend
        backend.enable_padding(direction=side_in_json)
        backend.save(str(folder / "tokenizer.json"))
    jt.save(tokenizer_in(folder), "tokenizer.safetensors")
    written = tokenizer_files(jt.load("tokenizer.safetensors"), context=8)
    assert json.loads(written["tokenizer_config.json"])["padding_side"] == side
