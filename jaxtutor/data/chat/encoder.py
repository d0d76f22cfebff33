"""Writes a conversation with a chat template, and turns what it wrote into token ids.

Only the template may write special tokens. If a message holds the spelling of one, such as
"<|im_end|>", that stays ordinary text. Otherwise a message could end its turn and start another.

So the first character of each such spelling is hidden while the template runs. The result is called
marked text. It has the same length as the true text, so a position means the same in both.
"""

import functools
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxtutor.data.chat.messages import Message, checked_messages, plain_data
from jaxtutor.data.chat.sandbox import render_template

if TYPE_CHECKING:
    import tokenizers

_FIRST_MARK = 0xD800  # the marks are surrogates, which no valid text holds
_FIRST_STAND_IN = 0x10F000  # these characters are for private use, so they have no meaning
_MARK = re.compile("[\ud800-\udfff]")

# transformers takes these beside a template's variables. As variables they would have no effect.
_OPTIONS_OF_TRANSFORMERS = (
    *("chat_template", "continue_final_message", "max_length", "padding", "truncation"),
    *("return_assistant_tokens_mask", "return_dict", "return_tensors", "tokenizer_kwargs"),
    "tokenize",
)


class EncodedText(NamedTuple):
    """Holds the ids of a text, and where each token starts and ends in that text."""

    ids: list[int]
    offsets: list[tuple[int, int]]


class ChatEncoder:
    """Writes conversations as marked text and as token ids, for one tokenizer."""

    def __init__(
        self,
        backend: "tokenizers.Tokenizer",
        templates: Mapping[str, str | None],
        special_tokens: Mapping[str, str],
    ) -> None:
        """Takes the templates and the special tokens, each by its name."""
        self._backend = backend
        self._templates = templates
        self._named_tokens = special_tokens

        added = backend.get_added_tokens_decoder()
        added = {index: token for index, token in added.items() if token.content.strip()}
        self._special = {index: token for index, token in added.items() if token.special}
        spellings = [token.content for token in self._special.values()]
        self._spelling_pattern = _any_of(spellings)
        self._added_token_pattern = _any_of([token.content for token in added.values()])

        initials = sorted({spelling[0] for spelling in spellings})
        self._marks = {initial: chr(_FIRST_MARK + n) for n, initial in enumerate(initials)}
        self._stand_ins = {initial: chr(_FIRST_STAND_IN + n) for n, initial in enumerate(initials)}
        self._unmarking = {ord(mark): initial for initial, mark in self._marks.items()}

    def template_for(self, variables: Mapping[str, Any]) -> str:
        """Returns the template to use. Some models have a second one for use with tools."""
        template = self._templates.get("default")
        if variables.get("tools") is not None:
            template = self._templates.get("tool_use", template)
        if template is None:
            raise ValueError(
                "This tokenizer has no chat template. A base model has none, so use its chat or "
                "instruct version. If this is one, load it again with jt.load_pretrained while the "
                "hub can be reached. To add a template of your own, use "
                "dataclasses.replace(tokenizer, chat_template=text)."
            )
        return template

    def checked(
        self, messages: object, variables: Mapping[str, Any]
    ) -> tuple[list[Message], dict[str, Any]]:
        """Returns the user's messages and variables in the form that `write` takes."""
        for name in _OPTIONS_OF_TRANSFORMERS:
            if name in variables:
                raise TypeError(f"{name} is an option of transformers, which jaxtutor lacks.")
        plain_variables = {name: plain_data(value, name) for name, value in variables.items()}
        return checked_messages(messages, self.template_for(variables)), plain_variables

    def write(
        self, messages: list[Message], variables: Mapping[str, Any], add_generation_prompt: bool
    ) -> str:
        """Returns a conversation as marked text."""
        template = self.template_for(variables)
        settings = {"tools": None, "documents": None, **self._named_tokens, **variables}
        settings.update(messages=messages, add_generation_prompt=add_generation_prompt)
        text = render_template(template, settings)

        # A variable such as `bos_token` is meant as a token, so it is not marked.
        given = {name: value for name, value in variables.items() if not name.endswith("_token")}
        given["messages"] = messages
        if not self._holds_spelling(given):
            return text
        marked_text = render_template(template, settings | self._marked(given))
        if self.unmarked(marked_text) != text:
            raise ValueError(
                "A message holds the spelling of a special token, and the chat template acts on "
                "it, so it can't be kept as ordinary text. Remove it from the message."
            )
        return marked_text

    def unmarked(self, marked_text: str) -> str:
        """Returns the true text of a marked text."""
        return marked_text.translate(self._unmarking)

    def end_of_first_whole_token(self, text: str) -> int | None:
        """Returns where the first special token of a text ends, or else its first added token."""
        match = self._spelling_pattern.search(text) or self._added_token_pattern.search(text)
        return match.end() if match else None

    def encode(self, marked_text: str) -> EncodedText:
        """Returns the ids of a marked text. It adds no start token, since the template does."""
        if not _MARK.search(marked_text):
            encoding = self._backend.encode(marked_text, add_special_tokens=False)
            return EncodedText(encoding.ids, encoding.offsets)

        # The text is encoded whole, because a token can depend on the text beside it.
        for token in self._special.values():
            if self._stand_in_for(token.content) in marked_text:
                raise ValueError(f"A message holds {self._stand_in_for(token.content)!a}.")
        backend, true_ids = self._backend_with_stand_ins
        text = self._spelling_pattern.sub(lambda match: self._stand_in_for(match[0]), marked_text)
        encoding = backend.encode(self.unmarked(text), add_special_tokens=False)
        return EncodedText([true_ids.get(token, token) for token in encoding.ids], encoding.offsets)

    def _holds_spelling(self, value: Any) -> bool:
        if isinstance(value, str):
            return self._spelling_pattern.search(value) is not None
        if isinstance(value, dict):
            value = [*value, *value.values()]
        return isinstance(value, list) and any(map(self._holds_spelling, value))

    def _marked(self, value: Any) -> Any:
        """Returns a copy of plain data in which no text spells a special token."""
        if isinstance(value, dict):
            return {self._marked(key): self._marked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._marked(item) for item in value]
        # One spelling may lie inside another, and is then found in the next round.
        while isinstance(value, str) and self._spelling_pattern.search(value):
            value = self._spelling_pattern.sub(self._mark_spelling, value)
        return value

    def _mark_spelling(self, match: re.Match[str]) -> str:
        spelling = match[0]
        return self._marks[spelling[0]] + spelling[1:]

    def _stand_in_for(self, spelling: str) -> str:
        return self._stand_ins[spelling[0]] + spelling[1:]

    @functools.cached_property
    def _backend_with_stand_ins(self) -> tuple["tokenizers.Tokenizer", dict[int | None, int]]:
        """A tokenizer that reads special tokens as text, and has a stand-in token for each.

        With it comes the id of the special token that each stand-in's id means.
        """
        import tokenizers

        backend = tokenizers.Tokenizer.from_str(self._backend.to_str())
        backend.encode_special_tokens = True
        stand_ins = {
            index: tokenizers.AddedToken(
                self._stand_in_for(token.content),
                single_word=token.single_word,
                lstrip=token.lstrip,
                rstrip=token.rstrip,
                normalized=token.normalized,
            )
            for index, token in self._special.items()
        }
        backend.add_tokens(list(stand_ins.values()))
        true_ids = {backend.token_to_id(token.content): index for index, token in stand_ins.items()}
        return backend, true_ids


def _any_of(spellings: list[str]) -> re.Pattern[str]:
    """Returns a pattern that matches the longest of these texts, or nothing if there are none."""
    longest_first = sorted(spellings, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
