"""Finds the conversation in a record of a data set, in any of the layouts that are common."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxtutor.data.chat.json_files import is_message

_KEYS_OF_MESSAGES = ("messages", "conversations", "conversation")
_KEYS_OF_PAIRS = (
    ("prompt", "completion"),
    ("prompt", "response"),
    ("question", "answer"),
    ("instruction", "output"),
)
# Beside a pair, these hold text that its reply depends on. No layout says where that text goes.
_KEYS_OF_BACKGROUND = ("context", "passage", "instruction", "system_prompt")
_USUAL_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}


class RecordedChat(NamedTuple):
    """Holds a record's conversation. Its messages have the usual keys, but are not checked yet.

    Attributes:
        messages: The turns. One that has a "weight" of 0 is not to be scored.
        variables: The record's own values for the chat template, such as its tools.
    """

    messages: list[Any]
    variables: dict[str, Any]


def chat_in_record(record: object) -> RecordedChat:
    """Returns the conversation of a record, which is a list of messages or a dict."""
    if isinstance(record, list | tuple | np.ndarray):
        return RecordedChat(_usual_messages(record, "the conversation"), {})
    if not isinstance(record, Mapping):
        raise TypeError(f"A conversation is a list or a dict, not a {type(record).__name__}.")

    # A table gives every record every key, and fills the unused ones with None.
    fields = {key: value for key, value in record.items() if value is not None}
    messages = _messages_in(fields)
    if system := fields.get("system"):
        has_own = any(isinstance(turn, dict) and turn.get("role") == "system" for turn in messages)
        if not has_own:
            messages.insert(0, {"role": "system", "content": system})

    variables = dict(fields.get("chat_template_kwargs", {}))
    tools = _parsed_if_json(fields.get("tools", []))
    if len(tools):
        variables["tools"] = tools
    return RecordedChat(messages, variables)


def _messages_in(fields: dict[str, Any]) -> list[Any]:
    for key in _KEYS_OF_MESSAGES:
        if key in fields:
            return _usual_messages(fields[key], f'"{key}"')
    for prompt_key, reply_key in _KEYS_OF_PAIRS:
        if prompt_key in fields and reply_key in fields:
            return _messages_of_pair(fields, prompt_key, reply_key)
    if is_message(fields):
        raise ValueError("This is one message. A conversation is a list of them.")
    raise ValueError(
        f'A conversation has "messages", or "prompt" and "completion". This has {list(fields)}.'
    )


def _messages_of_pair(fields: dict[str, Any], prompt_key: str, reply_key: str) -> list[Any]:
    """Returns the messages of a prompt and its reply. Each is a text or a list of messages."""
    if len(fields.get("history", [])):
        raise ValueError('Earlier turns can\'t be given as "history". Put them in "messages".')
    if isinstance(fields.get("label"), bool | np.bool_) and not fields["label"]:
        raise ValueError(
            f'A "label" of false marks the "{reply_key}" as a bad one, and training would teach '
            "it. Leave out such records."
        )
    prompt = fields[prompt_key]
    if isinstance(prompt, str):
        if fields.get("input"):  # in Alpaca's layout, this is what the instruction is about
            prompt = f"{prompt}\n\n{fields['input']}"
        prompt = [{"role": "user", "content": prompt}]
    reply = fields[reply_key]
    if isinstance(reply, str):
        reply = [{"role": "assistant", "content": reply}]

    unscored = [
        message | {"weight": 0} if isinstance(message, dict) else message
        for message in _usual_messages(prompt, f'"{prompt_key}"')
    ]
    _check_no_background_is_lost(fields, prompt_key, unscored)
    return unscored + _usual_messages(reply, f'"{reply_key}"')


def _check_no_background_is_lost(
    fields: dict[str, Any], prompt_key: str, prompt: list[Any]
) -> None:
    """Raises an error if a record has a text for the model to read, and its prompt lacks it."""
    contents = [message.get("content") for message in prompt if isinstance(message, dict)]
    read_texts = [text for text in (*contents, fields.get("system")) if isinstance(text, str)]
    for key in _KEYS_OF_BACKGROUND:
        if key == prompt_key or key not in fields:
            continue
        parts = fields[key] if isinstance(fields[key], list) else [fields[key]]
        for part in parts:
            if isinstance(part, str) and not any(part.strip() in text for text in read_texts):
                raise ValueError(
                    f'The model would learn the reply without reading "{key}". Put that text in '
                    f'"{prompt_key}" or in "system", or remove the key.'
                )


def _usual_messages(messages: object, name: str) -> list[Any]:
    messages = _parsed_if_json(messages)
    if not isinstance(messages, list | tuple | np.ndarray):
        raise TypeError(f"{name} must be a list of messages, not a {type(messages).__name__}.")
    return [_usual_message(item) if isinstance(item, Mapping) else item for item in messages]


def _usual_message(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a message with the keys and the role that chat templates know."""
    message = {key: value for key, value in given.items() if value is not None}
    for usual_key, sharegpt_key in (("role", "from"), ("content", "value")):
        if usual_key not in message and sharegpt_key in message:
            message[usual_key] = message.pop(sharegpt_key)
    if isinstance(message.get("role"), str):
        role = message["role"].strip().lower()
        message["role"] = _USUAL_ROLES.get(role, role)
    if isinstance(message.get("tool_calls"), list):
        message["tool_calls"] = [_usual_tool_call(call) for call in message["tool_calls"]]
    return message


def _usual_tool_call(call: Any) -> Any:
    """Returns a call with its arguments as a dict. In OpenAI's layout they are JSON in a string."""
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or "arguments" not in function:
        return call
    return call | {"function": function | {"arguments": _parsed_if_json(function["arguments"])}}


def _parsed_if_json(value: Any) -> Any:
    """Returns the list or the dict that a string holds as JSON, and any other value as it is."""
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value)
    except ValueError:
        return value
    return parsed if isinstance(parsed, list | dict) else value
