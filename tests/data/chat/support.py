"""A small tokenizer, and templates that are written in the styles of four families of models."""

import functools

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from jaxtutor.data.tokenizers import PretrainedTokenizer

LLAMA = """{{- bos_token }}
{%- set today = date_string if date_string is defined else strftime_now("%Y") %}
{{- "<|head|>system<|/head|>\\n\\nYear: " + today }}
{%- if tools is not none %}
    {%- for tool in tools %}{{ tool | tojson(indent=2) }}{% endfor %}
{%- endif %}
{{- "<|eot|>" }}
{%- for message in messages %}
    {{- "<|head|>" + message.role + "<|/head|>\\n\\n" }}
    {%- if "tool_calls" in message %}
        {{- message.tool_calls[0].function | tojson }}{{ "<|eom|>" }}
        {%- continue %}
    {%- endif %}
    {{- message.content | trim }}{{ "<|eot|>" }}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<|head|>assistant<|/head|>\\n\\n" }}{% endif %}"""

# It keeps the reasoning only of the replies that come after the last question.
QWEN = """{%- set state = namespace(last_question=0) %}
{%- for message in messages[::-1] %}
    {%- if message.role == "user" %}
        {%- set state.last_question = messages | length - loop.index %}
        {%- break %}
    {%- endif %}
{%- endfor %}
{%- for message in messages %}
    {%- set content = message.content %}
    {%- if message.role == "assistant" %}
        {%- set reasoning = message.reasoning_content | default("") %}
        {%- if "</think>" in content %}
            {%- set reasoning = content.split("</think>")[0].split("<think>")[-1] %}
            {%- set content = content.split("</think>")[-1].lstrip("\\n") %}
        {%- endif %}
        {%- if loop.index0 > state.last_question %}
            {%- set content = "<think>\\n" + reasoning.strip() + "\\n</think>\\n\\n" + content %}
        {%- endif %}
    {%- endif %}
    {{- "<|im_start|>" + message.role + "\\n" + content + "<|im_end|>\\n" }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- "<|im_start|>assistant\\n" }}
    {%- if enable_thinking is false %}{{ "<think>\\n\\n</think>\\n\\n" }}{% endif %}
{%- endif %}"""

GEMMA = """{{ bos_token }}
{%- set has_system = messages[0].role == "system" %}
{%- for message in messages[1 if has_system else 0:] %}
    {%- if (message.role == "user") != (loop.index0 is even) %}
        {{- raise_exception("Roles must alternate.") }}
    {%- endif %}
    {{- "<start>" + ("model" if message.role == "assistant" else "user") + "\\n" }}
    {%- if loop.first and has_system %}{{ messages[0].content + "\\n\\n" }}{% endif %}
    {%- generation %}{{ message.content | trim }}<end>{% endgeneration %}{{ "\\n" }}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<start>model\\n" }}{% endif %}"""

# It has no header for the assistant, and puts the system prompt before the last message only.
MISTRAL = """{{ bos_token }}
{%- for message in messages if message.role != "system" %}
    {%- if message.role == "user" %}
        {{- "[INST] " }}
        {%- if loop.last and messages[0].role == "system" %}
            {{- messages[0].content + "\\n\\n" }}
        {%- endif %}
        {{- message.content + "[/INST]" }}
    {%- else %}
        {{- " " + message.content | trim + eos_token }}
    {%- endif %}
{%- endfor %}"""

CHATML = """{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}"""

TEMPLATES = {"llama": LLAMA, "qwen": QWEN, "gemma": GEMMA, "mistral": MISTRAL, "chatml": CHATML}
SPECIAL = ["<s>", "</s>", "<|head|>", "<|/head|>", "<|eot|>", "<|eom|>", "<|im_start|>"]
SPECIAL += ["<|im_end|>", "<start>", "<end>", "[INST]", "[/INST]"]
NAMED = {"bos_token": "<s>", "eos_token": "</s>"}


@functools.cache
def tokenizer_json():
    """Returns a BPE that puts "<s>" before a text, as Llama's does."""
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=300, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(["user\nassistant\nsystem Hi Hello Bye cat dog\n\n"] * 3, trainer)
    backend.add_special_tokens(SPECIAL)
    backend.add_tokens(["<think>", "</think>"])
    start = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", backend.token_to_id("<s>"))]
    )
    backend.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=True), start])
    return backend.to_str().encode()


def tokenizer_with(template):
    return PretrainedTokenizer(tokenizer_json(), template, dict(NAMED))


def turns(*texts, system=None):
    """Returns a conversation in which the user and the assistant say these texts in turn."""
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return [{"role": "system", "content": system}, *messages] if system else messages
