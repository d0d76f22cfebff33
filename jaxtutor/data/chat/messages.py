"""Checks the messages of a conversation, and puts them in the form that chat templates expect."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Message = dict[str, Any]
"""One turn of a conversation. It has a "role" and a "content", and may have other keys."""

_ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT_PART_TYPES = ("text", "input_text", "output_text")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_EXAMPLE = '{"role": "user", "content": "Hi"}'


def checked_messages(messages: object, template: str) -> list[Message]:
    """Returns a copy of a conversation that holds only plain data, with each content as one text.

    Args:
        messages: What the user gave as a conversation.
        template: The chat template. It may know more roles than the usual ones.
    """
    if not isinstance(messages, list | tuple):
        raise TypeError(
            f"A conversation is a list of messages, as in [{_EXAMPLE}], "
            f"not a {type(messages).__name__}."
        )
    if not messages:
        raise ValueError("The conversation has no messages.")
    return [
        _checked_message(message, f"Message {number}", template)
        for number, message in enumerate(messages, start=1)
    ]


def _checked_message(given: object, name: str, template: str) -> Message:
    if not isinstance(given, Mapping):
        raise TypeError(f"{name} is a {type(given).__name__}, not a dict such as {_EXAMPLE}.")
    # A template asks whether a key is there, and would write "None" for an empty one.
    message = {key: plain_data(value, name) for key, value in given.items() if value is not None}

    if "role" not in message:
        raise ValueError(f'{name} has no "role". Its keys are {list(message)}.')
    role = message["role"]
    # Many templates leave out a message whose role they don't know, and say nothing.
    if role not in _ROLES and f"'{role}'" not in template and f'"{role}"' not in template:
        raise ValueError(f"{name} has the role {role!r}. The roles are {', '.join(_ROLES)}.")

    if message.get("tool_calls") and "tool_calls" not in template:
        raise ValueError(f'{name} has "tool_calls", which this chat template would leave out.')
    if "content" in message:
        message["content"] = _content_as_text(message["content"], name)
    elif not message.get("tool_calls"):
        raise ValueError(f'{name} has no "content". Its keys are {list(message)}.')

    # Templates read a reply's reasoning under two names, and transformers fills in both.
    for key in _REASONING_KEYS:
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def _content_as_text(content: object, name: str) -> str:
    """Returns a message's content, which may be a list of parts, as one text."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise TypeError(f"{name} has a content of type {type(content).__name__}. It must be text.")
    texts = []
    for part in content:
        text = part
        if isinstance(part, dict):
            kind = part.get("type", "text")
            if kind not in _TEXT_PART_TYPES:
                raise ValueError(f"{name} has a part of type {kind!r}. Only text can be used.")
            text = part.get("text")
        if not isinstance(text, str):
            raise TypeError(f'{name} has a part with no "text".')
        texts.append(text)
    return "".join(texts)


def plain_data(value: object, name: str) -> Any:
    """Returns a copy of a value that holds only what JSON can hold.

    A template could call the methods of any other object. `name` names the value in an error.
    """
    if isinstance(value, str):
        return _valid_text(value, name)
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, Mapping):
        return {plain_data(key, name): plain_data(item, name) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item, name) for item in value]
    if isinstance(value, np.generic | np.ndarray):  # pandas gives these for numbers and lists
        return plain_data(value.tolist(), name)
    raise TypeError(
        f"{name} holds a {type(value).__name__}. A chat template takes only text, numbers, lists "
        "and dicts. Describe a tool by its JSON schema."
    )


def _valid_text(text: str, name: str) -> str:
    try:
        return text.encode().decode()  # this also turns a subclass of `str` into a plain one
    except UnicodeEncodeError as error:
        half = text[error.start]
        raise ValueError(f"{name} holds {half!a}, which is only half of a character.") from None
