"""Turns a conversation into a prompt, with the chat template of the model's tokenizer."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxtutor.data.tokenizers import PretrainedTokenizer
from jaxtutor.explorer.protocol import ChatMessage


def can_chat(tokenizer: Any) -> bool:
    """Returns whether a tokenizer has `chat`, and a template for it."""
    return isinstance(tokenizer, PretrainedTokenizer) and tokenizer.chat_template is not None


def is_conversation(value: object) -> bool:
    """Returns whether a value is a list of messages, and not of token ids."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(message, Mapping) for message in value)


def chat_ids(messages: Any, tokenizer: Any) -> np.ndarray:
    """Returns the ids of a conversation. They end with the opening of the assistant's reply."""
    if not can_chat(tokenizer):
        raise ValueError(
            "A conversation needs a tokenizer that has a chat template, as in "
            "jt.show(model, messages, tokenizer=tokenizer). jt.load_pretrained gives one with a "
            "model that was tuned to chat."
        )
    return np.asarray(tokenizer.chat(messages), np.int32)


def editable_messages(messages: Any) -> list[ChatMessage] | None:
    """Returns a copy of some messages, or None if any has more than the prompt box can hold."""
    for message in messages:
        if set(message) != {"role", "content"} or not isinstance(message["content"], str):
            return None
    return [{"role": message["role"], "content": message["content"]} for message in messages]


def with_last_text(messages: list[ChatMessage], text: str) -> list[ChatMessage]:
    """Returns a conversation whose last message has another text."""
    *earlier, last = messages
    return [*earlier, {"role": last["role"], "content": text}]
