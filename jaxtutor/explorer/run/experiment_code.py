"""Writes the code that repeats a sweep of patches, or a continuation, outside the explorer.

The code defines a function of the model, as the code of the edits does. Its last lines call that
function on the notebook's variables, or are comments if no variable holds the model.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxtutor.data.tokenizers import PretrainedTokenizer
from jaxtutor.explorer.edit.literals import literal
from jaxtutor.explorer.protocol import ChatMessage
from jaxtutor.explorer.run.protocol import ContinuingSettings
from jaxtutor.explorer.run.token_labels import token_label
from jaxtutor.explorer.variables import name_in_running_code

_IMPORT_JAX = "import jax\n"
_IMPORT_JAXTUTOR = "import jaxtutor as jt\n"


class ModelVersion(NamedTuple):
    """A model, and the way to get it from an object of the user's.

    Attributes:
        model: The model.
        original: The user's object.
        edit_code: The source of `edit`, which makes the model from that object. It is None if they
            are the same.
    """

    model: Any
    original: Any
    edit_code: str | None = None


class TypedPrompt(NamedTuple):
    """The token ids of a prompt, its text, and its messages if it is a chat."""

    ids: list[int]
    text: str
    messages: list[ChatMessage] | None = None


class PatchingPlan(NamedTuple):
    """Says what a sweep patches, and what it measures.

    Attributes:
        prompt: The prompt that the model runs on.
        other: The prompt whose activations are patched in.
        where: The patterns that pick the layers to patch.
        over: "head" or "position".
        token: The id of the token whose logit is measured.
        rival: The id of the token whose logit is subtracted.
        tuple_depth: How many tuples are around the logits, as those of a Collect or a Stateful.
    """

    prompt: TypedPrompt
    other: TypedPrompt
    where: list[str]
    over: str
    token: int
    rival: int
    tuple_depth: int


def patching_code(plan: PatchingPlan, version: ModelVersion, tokenizer: Any) -> str:
    """Returns code that defines `patch_each_head` or `patch_each_position`, and calls it."""
    name = f"patch_each_{plan.over}"
    patterns = ", ".join(literal(pattern) for pattern in plan.where)
    where = patterns if len(plan.where) == 1 else f"[{patterns}]"
    labels = [literal(token_label(tokenizer, token)) for token in (plan.token, plan.rival)]
    comment = "" if tokenizer is None else f"  # {' minus '.join(labels)}"
    options = f'metric=logit_difference, over="{plan.over}"'
    if plan.tuple_depth:
        metric_start = [
            "def logit_difference(output):",
            f"    logits = output{'[0]' * plan.tuple_depth}[-1]",
        ]
    else:
        metric_start = ["def logit_difference(logits):"]
        options += ", logits_at=-1"
    body = [
        *_assignment("tokens", plan.prompt, tokenizer),
        *_assignment("other", plan.other, tokenizer),
        "",
        *metric_start,
        f"    return logits[{plan.token}] - logits[{plan.rival}]{comment}",
        "",
        f"_, acts = jt.capture(model, {where})(other)",
        f"return jt.sweep(model, acts, tokens, {options})",
    ]
    call = _FunctionCall(name, [version], tokenizer)
    shown = "effects" if tokenizer is None else f"effects, tokenizer={call.tokenizer_name}"
    return call.program(body, [f"effects = {call.on(version)}", f"jt.show({shown})"])


def continuing_code(
    prompt: TypedPrompt,
    settings: ContinuingSettings,
    slides: bool,
    versions: Sequence[ModelVersion],
    tokenizer: Any,
) -> str:
    """Returns code that defines `continue_text`, and prints its result for each model."""
    arguments = [
        str(settings["tokenCount"]),
        f"temperature={settings['temperature']!r}",
        f"top_p={settings['topP']!r}",
        "key=key",
        *(["slide=True"] if slides else []),
    ]
    all_ids = "new_tokens.tolist()" if prompt.messages else "tokens + new_tokens.tolist()"
    body = [
        *_assignment("tokens", prompt, tokenizer),
        f"key = jax.random.key({settings['seed']})",
        f"new_tokens = jt.generate(model, tokens, {', '.join(arguments)})",
        f"return {all_ids}" if tokenizer is None else f"return tokenizer.decode({all_ids})",
    ]
    call = _FunctionCall("continue_text", versions, tokenizer)
    program = call.program(body, [f"print({call.on(version)})" for version in versions])
    return program if _IMPORT_JAX in program else _IMPORT_JAX + program


class _FunctionCall:
    """Writes a function of a model and of its tokenizer, and the lines that call it."""

    def __init__(self, name: str, versions: Sequence[ModelVersion], tokenizer: Any) -> None:
        self._name = name
        self._versions = versions
        self._tokenizer = tokenizer
        self.tokenizer_name = name_in_running_code(tokenizer) or "tokenizer"

    def on(self, version: ModelVersion) -> str:
        """Returns an expression that calls the function on one of the models."""
        model = name_in_running_code(version.original) or "model"
        if version.edit_code:
            model = f"edit({model})"
        arguments = model if self._tokenizer is None else f"{model}, {self.tokenizer_name}"
        return f"{self._name}({arguments})"

    def program(self, body: list[str], last_lines: list[str]) -> str:
        """Returns the imports, any edits, the function with this body, and the last lines."""
        parameters = "model" if self._tokenizer is None else "model, tokenizer"
        needed = [version.original for version in self._versions]
        needed += [] if self._tokenizer is None else [self._tokenizer]
        if not all(name_in_running_code(value) for value in needed):
            # A variable that is called `model` may hold another model, so these must not run.
            advice = "Call it with your own variables, as in:"
            last_lines = [f"# {line}" for line in [advice, *last_lines]]
        lines = [
            self._versions[-1].edit_code or _IMPORT_JAXTUTOR,
            f"def {self._name}({parameters}):",
            *[f"    {line}" if line else "" for line in body],
            "",
            *last_lines,
        ]
        return "\n".join(lines) + "\n"


def _assignment(name: str, prompt: TypedPrompt, tokenizer: Any) -> list[str]:
    """Returns the lines that give a variable the ids of a prompt."""
    # A template may write today's date, so the same messages can give other ids later.
    if not prompt.messages or tokenizer.chat(prompt.messages) != prompt.ids:
        return [f"{name} = {_ids_code(prompt, tokenizer)}"]
    lines = [f"{name} = tokenizer.chat(["]
    for message in prompt.messages:
        role = literal(message["role"])
        content = literal(message["content"])
        lines.append(f'    {{"role": {role}, "content": {content}}},')
    return [*lines, "])"]


def _ids_code(prompt: TypedPrompt, tokenizer: Any) -> str:
    """Returns a call of `encode` if that gives exactly a prompt's ids, and otherwise the ids."""
    if tokenizer is None:
        return str(prompt.ids)
    text = literal(prompt.text)
    if _encodes_as(tokenizer, prompt):
        return f"tokenizer.encode({text})"
    is_ours = isinstance(tokenizer, PretrainedTokenizer)
    if is_ours and _encodes_as(tokenizer, prompt, add_special_tokens=True):
        return f"tokenizer.encode({text}, add_special_tokens=True)"
    return f"{prompt.ids}  # {text}"


def _encodes_as(tokenizer: Any, prompt: TypedPrompt, **options: bool) -> bool:
    try:
        ids = tokenizer.encode(prompt.text, **options)
    except Exception:  # the prompt was given as ids, and its text is outside the alphabet
        return False
    return isinstance(ids, list) and ids == prompt.ids
