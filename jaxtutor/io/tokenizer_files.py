"""Reads a pretrained tokenizer, with its chat template and its special tokens.

`tokenizer.json` holds the vocabulary. The rest lies in up to four other files, and where two of
them disagree, the one that transformers prefers is used.
"""

import dataclasses
import re
from pathlib import Path
from typing import Any

from jaxtutor.data.tokenizers import PretrainedTokenizer
from jaxtutor.io.hub import PretrainedFiles
from jaxtutor.io.json_objects import read_json_object

_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_END_OF_TEXT = "<|endoftext|>"
_CLASSES_THAT_PAD_LEFT = ("LlamaTokenizer", "GemmaTokenizer")
_PADDING_DIRECTION = re.compile(rb'"direction":\s*"(Left|Right)",\s*"pad_to_multiple_of"')

# The tokens that each class of transformers has where the files name none.
_DEFAULT_TOKENS = {
    "GPT2Tokenizer": {"bos": _END_OF_TEXT, "eos": _END_OF_TEXT, "unk": _END_OF_TEXT},
    "GPTNeoXTokenizer": {
        "bos": _END_OF_TEXT,
        "eos": _END_OF_TEXT,
        "unk": _END_OF_TEXT,
        "pad": "<|padding|>",
    },
    "Qwen2Tokenizer": {"eos": _END_OF_TEXT, "unk": _END_OF_TEXT, "pad": _END_OF_TEXT},
    "LlamaTokenizer": {"bos": "<s>", "eos": "</s>", "unk": "<unk>"},
    "GemmaTokenizer": {
        "bos": "<bos>",
        "eos": "<eos>",
        "unk": "<unk>",
        "pad": "<pad>",
        "mask": "<mask>",
    },
}


def read_tokenizer(path: Path, files: PretrainedFiles) -> PretrainedTokenizer:
    """Returns the tokenizer of a `tokenizer.json`, with what the model's other files add to it."""
    tokenizer = PretrainedTokenizer._from_file(path)
    config = _read_optional_object(files, "tokenizer_config.json")
    if "added_tokens_decoder" not in config:  # this is the older layout
        config |= _read_optional_object(files, "special_tokens_map.json")
    # GPT-2's own files name no class, and no token.
    if "tokenizer_class" not in config:
        model_type = _read_optional_object(files, "config.json").get("model_type")
        config["tokenizer_class"] = "GPT2Tokenizer" if model_type == "gpt2" else None
    template_files = _read_template_files(files)

    try:
        templates = template_files or _templates_in(config)
        special_tokens = _named_tokens(config, tokenizer)
        padding_side = _padding_side(config, tokenizer)
        tokenizer = _with_added_tokens(tokenizer, config, special_tokens)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"Can't use the tokenizer_config.json of {files.source}. "
            f"{type(error).__name__}: {error}"
        ) from error

    complete = dataclasses.replace(
        tokenizer,
        chat_template=templates.pop("default", None),
        special_tokens=special_tokens,
        other_chat_templates=templates,
        padding_side=padding_side,
    )
    # A large vocabulary takes a second to parse, so the parsed one is handed on.
    vars(complete)["_backend"] = tokenizer._backend
    return complete


def _read_optional_object(files: PretrainedFiles, name: str) -> dict[str, Any]:
    """Returns the content of a JSON file, or an empty dict if the model has no such file."""
    path = files.get_optional(name)
    return {} if path is None else read_json_object(path)


def _read_template_files(files: PretrainedFiles) -> dict[str, str]:
    """Returns the templates that have files of their own, by name."""
    default_path = files.get_optional("chat_template.jinja")
    if default_path is None:
        return {}
    paths = {"default": default_path}
    if tool_path := files.get_optional("additional_chat_templates/tool_use.jinja"):
        paths["tool_use"] = tool_path

    templates = {}
    for name, path in paths.items():
        try:
            templates[name] = path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text: {error}") from error
    return templates


def _templates_in(config: dict[str, Any]) -> dict[str, str]:
    """Returns the templates that `tokenizer_config.json` holds, by name."""
    templates = config.get("chat_template") or {}
    if isinstance(templates, str):
        return {"default": templates}
    if isinstance(templates, list):
        templates = {entry["name"]: entry["template"] for entry in templates}
    if not isinstance(templates, dict) or not all(isinstance(t, str) for t in templates.values()):
        raise TypeError("chat_template is neither a text nor a list of named texts.")
    return dict(templates)


def _class_name(config: dict[str, Any]) -> str:
    return str(config.get("tokenizer_class") or "").removesuffix("Fast")


def _padding_side(config: dict[str, Any], tokenizer: PretrainedTokenizer) -> str:
    """Returns the side that the config names, or else `tokenizer.json`, or else the class."""
    if config.get("padding_side") in ("left", "right"):
        return str(config["padding_side"])
    # The file may be large, so it is not parsed a second time.
    if in_file := _PADDING_DIRECTION.search(tokenizer.json):
        return in_file[1].decode().lower()
    return "left" if _class_name(config) in _CLASSES_THAT_PAD_LEFT else "right"


def _named_tokens(config: dict[str, Any], tokenizer: PretrainedTokenizer) -> dict[str, str]:
    """Returns the spelling of each special token that has a name, such as "eos_token"."""
    entries: dict[str, Any] = {
        f"{name}_token": spelling
        for name, spelling in _DEFAULT_TOKENS.get(_class_name(config), {}).items()
        if tokenizer._backend.token_to_id(spelling) is not None
    }
    entries |= {name: entry for name, entry in config.items() if name.endswith("_token")}
    if isinstance(config.get("extra_special_tokens"), dict):
        entries |= config["extra_special_tokens"]
    # An entry may also be None, or a flag such as "add_bos_token".
    return {
        name: _spelling(entry) for name, entry in entries.items() if isinstance(entry, str | dict)
    }


def _spelling(entry: str | dict[str, Any]) -> str:
    """Returns the text of a token, which a file gives alone or in a dict with its flags."""
    return entry if isinstance(entry, str) else entry["content"]


def _with_added_tokens(
    tokenizer: PretrainedTokenizer, config: dict[str, Any], special_tokens: dict[str, str]
) -> PretrainedTokenizer:
    """Returns a tokenizer that also has the whole tokens that only the config lists."""
    from tokenizers import AddedToken

    backend = tokenizer._backend
    wanted = backend.get_added_tokens_decoder()
    for index, entry in (config.get("added_tokens_decoder") or {}).items():
        flags = {flag: entry[flag] for flag in _TOKEN_FLAGS if flag in entry}
        wanted[int(index)] = AddedToken(entry["content"], **flags)

    unnamed = config.get("extra_special_tokens") or config.get("additional_special_tokens")
    unnamed_spellings = [_spelling(entry) for entry in unnamed] if isinstance(unnamed, list) else []
    for spelling in [*special_tokens.values(), *unnamed_spellings]:
        index = backend.token_to_id(spelling)
        # A token with no id is left out, since the model has no embedding for it.
        if index is not None and index not in wanted:
            wanted[index] = AddedToken(spelling, special=True)
    for token in wanted.values():
        if not token.special and token.content in special_tokens.values():
            token.special = True

    known = backend.get_added_tokens_decoder()
    changed = {
        index: token
        for index, token in sorted(wanted.items())
        if index not in known or repr(token) != repr(known[index])
    }
    if not changed:
        return tokenizer
    backend.add_tokens(list(changed.values()))
    return PretrainedTokenizer(backend.to_str().encode())
