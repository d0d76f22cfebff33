"""Writes a tokenizer's files, so that transformers' `AutoTokenizer` gives the same ids."""

import json
from typing import TYPE_CHECKING, Any

from jaxtutor.data.tokenizers import ByteTokenizer, CharTokenizer, PretrainedTokenizer
from jaxtutor.tree.walk import type_name

if TYPE_CHECKING:
    import tokenizers

_STANDARD_TOKEN_NAMES = tuple(
    f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
)
_QWEN2_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def as_pretrained_tokenizer(tokenizer: Any, vocab: int) -> PretrainedTokenizer:
    """Returns one of jaxtutor's tokenizers in Hugging Face's form, with the same ids.

    Args:
        tokenizer: What the user passed as a tokenizer.
        vocab: The number of tokens that the model has vectors for.
    """
    if isinstance(tokenizer, CharTokenizer):
        tokenizer = PretrainedTokenizer(_character_backend(tokenizer.alphabet).to_str().encode())
    elif isinstance(tokenizer, ByteTokenizer):
        tokenizer = PretrainedTokenizer(_byte_backend().to_str().encode())
    elif not isinstance(tokenizer, PretrainedTokenizer):
        raise TypeError(
            f"A {type_name(tokenizer)} can't be written. Pass the tokenizer that "
            "jt.load_pretrained returns, or a jt.TextData's `tokenizer`. Or leave it out, and then "
            "save it to the folder with its own library."
        )
    # Some published tokenizers have added tokens, as for images, that their model lacks.
    token_count = tokenizer._backend.get_vocab_size(with_added_tokens=False)
    if token_count > vocab:
        raise ValueError(
            f"The tokenizer has {token_count} tokens, but the model has only {vocab}. It belongs "
            "to another model."
        )
    return tokenizer


def tokenizer_files(tokenizer: PretrainedTokenizer, context: int) -> dict[str, bytes]:
    """Returns the content of each of a tokenizer's files, by the file's relative path."""
    named = tokenizer.special_tokens
    config: dict[str, Any] = {
        # A family's own class would rebuild the tokenizer by its own rules. This one reads it.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": context,
        "padding_side": tokenizer.padding_side,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        **{name: named[name] for name in named if name in _STANDARD_TOKEN_NAMES},
    }
    if others := {name: named[name] for name in named if name not in _STANDARD_TOKEN_NAMES}:
        config["extra_special_tokens"] = others
    files = {"tokenizer.json": _without_padding_and_truncation(tokenizer)}

    if tokenizer.other_chat_templates:
        # A template's name is the user's text, so it does not become the name of a file.
        templates = {"default": tokenizer.chat_template, **tokenizer.other_chat_templates}
        config["chat_template"] = [
            {"name": name, "template": text} for name, text in templates.items() if text is not None
        ]
    elif tokenizer.chat_template is not None and "\r" in tokenizer.chat_template:
        config["chat_template"] = tokenizer.chat_template  # a text file's line ends would change
    elif tokenizer.chat_template is not None:
        files["chat_template.jinja"] = tokenizer.chat_template.encode()
    return files | {"tokenizer_config.json": json.dumps(config, indent=2).encode()}


def families_ruled_out_by(tokenizer: PretrainedTokenizer | None) -> dict[str, str]:
    """Returns the families for which transformers would read the tokenizer wrongly, and why."""
    if tokenizer is None or _splits_as_qwen2_does(tokenizer):
        return {}
    return {"qwen2": "the tokenizer is not Qwen's, and transformers would split texts as Qwen does"}


def _splits_as_qwen2_does(tokenizer: PretrainedTokenizer) -> bool:
    content = json.loads(tokenizer.json)
    steps = (content.get("pre_tokenizer") or {}).get("pretokenizers") or [{}]
    has_same_split = steps[0].get("pattern") == {"Regex": _QWEN2_SPLIT}
    return has_same_split and content.get("normalizer") == {"type": "NFC"}


def _without_padding_and_truncation(tokenizer: PretrainedTokenizer) -> bytes:
    """Returns `tokenizer.json`. jaxtutor ignores its padding and truncation, and others don't."""
    content = json.loads(tokenizer.json)
    has_byte_order_mark = not tokenizer.json.lstrip().startswith(b"{")
    if content.get("padding") or content.get("truncation") or has_byte_order_mark:
        return tokenizer._backend.to_str().encode()
    return tokenizer.json


def _character_backend(alphabet: str) -> "tokenizers.Tokenizer":
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

    # The unknown token is not in the vocabulary, so an unknown character is an error here too.
    vocabulary = {character: index for index, character in enumerate(alphabet)}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), behavior="isolated")
    backend.decoder = decoders.Fuse()
    return backend


def _byte_backend() -> "tokenizers.Tokenizer":
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    # The library spells a printable byte as itself, and the others, in order, from U+0100 up.
    spellings = sorted(pre_tokenizers.ByteLevel.alphabet())
    stand_ins = (spelling for spelling in spellings if ord(spelling) >= 256)
    vocabulary = {}
    for byte in range(256):
        spelling = chr(byte) if chr(byte) in spellings else next(stand_ins)
        vocabulary[spelling] = byte
    backend = Tokenizer(models.BPE(vocabulary, merges=[]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.ByteLevel()
    return backend
