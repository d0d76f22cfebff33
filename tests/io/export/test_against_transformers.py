"""What `jt.save_pretrained` writes, opened by transformers."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest

import jaxtutor as jt
from jaxtutor.data.tokenizers import ByteTokenizer, CharTokenizer, PretrainedTokenizer
from jaxtutor.io.families import FAMILIES
from tests.io.export.models import IDS, OPTIONS, YARN, built, logits, tiny
from tests.io.export.peers import import_transformers, logits_of
from tests.support import close

pytestmark = pytest.mark.reference

TEXT = "Né  là , the cat\r\n\tsat's 🙂 e\u0301 12 <s>"
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ turn_token }}\n{% endfor %}"


def opened(model, tokenizer=None):
    jt.save_pretrained(model, "out", tokenizer)
    theirs, report = import_transformers().AutoModelForCausalLM.from_pretrained(
        "out", attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values())
    return theirs


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gives_the_same_logits(family):
    close(logits_of(opened(tiny(family))), logits(tiny(family)))


def test_a_mixtral_with_yarn_gives_the_same_logits():
    model = built(**OPTIONS["mixtral"] | YARN)
    close(logits_of(opened(model)), logits(model))


def test_bfloat16_opens_as_bfloat16():
    half = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), tiny("gpt2"))
    assert str(opened(half).dtype) == "torch.bfloat16"


def test_generation_stops_at_the_same_end_tokens():
    import torch

    def continued(model):
        prompt = torch.tensor([IDS])
        return opened(model).generate(prompt, max_new_tokens=6)[0, len(IDS) :].tolist()

    model = tiny("gemma")  # it has no end token, and transformers' default for a Gemma is 1
    assert opened(model).generation_config.eos_token_id is None
    endless = continued(model)
    config = dataclasses.replace(model.config, end_tokens=(endless[2], 30))
    end = min(index for index, token in enumerate(endless) if token in config.end_tokens)
    assert continued(jt.select(model, "config").set(config)) == endless[: end + 1]


def learned_bpe():
    return jt.TextData.from_text(TEXT * 30, "bpe", vocab_size=280).tokenizer


def both_tokenizers(tokenizer):
    jt.save_pretrained(built(vocab=300), "out", tokenizer)
    return import_transformers().AutoTokenizer.from_pretrained("out"), jt.load_pretrained("out")[1]


@pytest.mark.parametrize(
    "make", [lambda: CharTokenizer("".join(sorted(set(TEXT)))), ByteTokenizer, learned_bpe]
)
def test_our_own_tokenizers_give_the_same_ids_and_text(make):
    tokenizer = make()
    theirs, loaded = both_tokenizers(tokenizer)
    ids = tokenizer.encode(TEXT)
    assert theirs(TEXT).input_ids == loaded.encode(TEXT) == ids
    assert theirs.decode(ids) == loaded.decode(ids) == TEXT
    assert len(theirs) == tokenizer.vocab_size


@pytest.mark.parametrize("others", [{}, {"../<script>\n": "x"}])
def test_a_chat_template_and_its_special_tokens_go_along(others):
    backend = learned_bpe()._backend
    backend.add_special_tokens(["<s>", "<turn>"])
    named = {"bos_token": "<s>", "turn_token": "<turn>"}
    tokenizer = PretrainedTokenizer(backend.to_str().encode(), TEMPLATE, named, others)
    theirs, loaded = both_tokenizers(tokenizer)
    chat = [{"role": "user", "content": "the cat"}]
    assert theirs.apply_chat_template(chat)["input_ids"] == tokenizer.chat(chat)
    assert loaded == tokenizer
