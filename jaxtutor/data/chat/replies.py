"""Finds the assistant's tokens in a conversation, by observing what the chat template writes.

A reply is learned after exactly the text that `tokenizer.chat` gives for the messages before it.
With most templates that text only grows from turn to turn, so a conversation is one sequence.

Some templates rewrite earlier turns. Qwen3's removes their reasoning, and Mistral's moves the
system prompt to the last question. No single sequence then has the right text before every reply,
so the conversation becomes several sequences. Each reply is scored in one of them.
"""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxtutor.data.chat.encoder import ChatEncoder
from jaxtutor.data.chat.messages import Message

_PLACEHOLDER = "jaxtutor0reply0placeholder"


class ScoredSequence(NamedTuple):
    """Holds token ids, and a mask of the same length that is true at the assistant's tokens."""

    ids: np.ndarray
    scored: np.ndarray


class _TextWithReplies(NamedTuple):
    """Holds a marked text, and the start and the end of each reply to score in it."""

    text: str
    spans: list[tuple[int, int]]


class ReplyFinder:
    """Turns conversations into sequences in which only the assistant's replies are scored."""

    def __init__(self, encoder: ChatEncoder) -> None:
        self._encoder = encoder
        self._trailers: dict[str, str] = {}  # by template

    def sequences(
        self, messages: list[Message], variables: Mapping[str, Any], reply_indices: list[int]
    ) -> list[ScoredSequence]:
        """Returns the sequences of a checked conversation, which score the replies given."""
        texts: list[_TextWithReplies] = []
        for index in reply_indices:
            prompt, reply = self._prompt_and_reply(messages[: index + 1], variables)
            text = prompt + reply
            continues_previous = bool(texts) and prompt.startswith(texts[-1].text)
            earlier_spans = texts.pop().spans if continues_previous else []
            texts.append(_TextWithReplies(text, [*earlier_spans, (len(prompt), len(text))]))
        return [self._encode(text) for text in texts]

    def _prompt_and_reply(
        self, messages: list[Message], variables: Mapping[str, Any]
    ) -> tuple[str, str]:
        """Returns the text before the last message, and that message with its end-of-turn token."""
        template = self._encoder.template_for(variables)
        if template not in self._trailers:
            _, ending = self._around_last_reply(messages, variables)
            self._trailers[template] = self._after_end_of_turn(ending)
        whole = self._encoder.write(messages, variables, add_generation_prompt=False)
        whole = whole.removesuffix(self._trailers[template])

        earlier = messages[:-1]
        prompt = ""
        if earlier:
            prompt = self._encoder.write(earlier, variables, add_generation_prompt=True)
            if "add_generation_prompt" in template and whole.startswith(prompt):
                return prompt, whole[len(prompt) :]

        # The prompt does not show where the reply starts, so a placeholder has to.
        opening, _ = self._around_last_reply(messages, variables)
        opening = opening.rstrip(" ")  # a space belongs to the token after it
        prompt = prompt.rstrip(" ")
        if whole.startswith(opening):
            reply = whole[len(opening) :]
            if opening.startswith(prompt):  # the template writes the role's header only in a turn
                return opening, reply
            if _end_alike(prompt, opening, earlier[-1].get("content", "")):
                return prompt, reply
        raise ValueError(
            f"The chat template writes message {len(messages)} in a way that does not follow from "
            "the prompt that it writes for that message, so the assistant's tokens can't be told "
            f"apart. The prompt ends with {self._encoder.unmarked(prompt[-40:])!r}. If that opens "
            "or closes the model's reasoning, the reply must agree with it."
        )

    def _around_last_reply(
        self, messages: list[Message], variables: Mapping[str, Any]
    ) -> tuple[str, str]:
        """Returns what the template writes before and after the content of the last message."""
        probe = [*messages[:-1], {"role": "assistant", "content": _PLACEHOLDER}]
        text = self._encoder.write(probe, variables, add_generation_prompt=False)
        before, placeholder, after = text.rpartition(_PLACEHOLDER)
        if not placeholder:
            raise ValueError("The chat template leaves out the assistant's text, or changes it.")
        if not after:
            raise ValueError(
                "The chat template writes nothing after the assistant's last turn, so a model "
                "would not learn to stop. Add its end-of-turn token to the template."
            )
        return before, after

    def _after_end_of_turn(self, ending: str) -> str:
        """Returns what follows the end-of-turn token in the text after a reply, such as "\\n"."""
        token_end = self._encoder.end_of_first_whole_token(ending)
        return "" if token_end is None else ending[token_end:]

    def _encode(self, text: _TextWithReplies) -> ScoredSequence:
        encoded = self._encoder.encode(text.text)
        token_starts, token_ends = np.array(encoded.offsets).reshape(-1, 2).T
        scored = np.zeros(len(encoded.ids), bool)
        for start, end in text.spans:
            # A token that holds both the header's last space and the reply's first word counts.
            scored |= (token_ends > start) & (token_starts < end)
        scored[:1] = False  # nothing comes before the first token to predict it from
        return ScoredSequence(np.array(encoded.ids, np.int32), scored)


def _end_alike(first: str, second: str, question: str) -> bool:
    """Returns whether two texts are the same from the last question to their ends."""
    shared_end = os.path.commonprefix([first[::-1], second[::-1]])[::-1]
    # Marked text may differ from the question at its special tokens, so only lengths are compared.
    return len(shared_end) > len(question.strip())
