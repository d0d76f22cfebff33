import dataclasses
import json
import os
import warnings
from pathlib import Path

import jax
import pytest

import jaxtutor as jt
from jaxtutor.cli import main
from jaxtutor.system import machine
from tests.data.chat.support import CHATML, tokenizer_with, turns

SMALL = ["--layers=1", "--width=8", "--heads=1", "--context=8"]
SETTINGS = "JAX_NUM_CPU_DEVICES", "JAX_COMPILATION_CACHE_DIR", "XLA_FLAGS"


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    kept = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    monkeypatch.setattr(os, "environ", kept | {"XDG_CACHE_HOME": str(tmp_path / "cache")})
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    Path("pets.txt").write_text("a cat, a dog. " * 30)


def test_a_file_trains_and_the_saved_model_fine_tunes(capsys):
    assert main(["train", "pets.txt", "--steps=40", "--learning-rate=0.03", *SMALL]) == 0
    printed = capsys.readouterr()
    model, tokenizer = jt.load("pets-run/model.safetensors")
    loss = jt.evaluate(model, jt.TextData.from_file("pets.txt", tokenizer))
    assert "40/40" in printed.err and f"Validation loss {loss:.3f}." in printed.out and loss < 1.5

    assert "no step was taken" not in printed.out
    assert main(["train", "pets.txt", "--steps=40", "--learning-rate=0.03", "--from=pets-run"]) == 0
    assert "no step was taken" in capsys.readouterr().out
    with pytest.raises(FileNotFoundError, match=r"give that to jt\.load"):
        jt.load_pretrained("pets-run")

    with pytest.raises(SystemExit, match="(?s)different run.*was 40, and is now 50"):
        main(["train", "pets.txt", "--steps=50", "--learning-rate=0.03", *SMALL])
    Path("cats.txt").write_text("a cat. " * 30)
    assert main(["train", "cats.txt", "--steps=9", "--from=pets-run"]) == 0
    cats = jt.TextData.from_file("cats.txt", tokenizer)
    assert jt.evaluate(jt.load("cats-run/model.safetensors")[0], cats) < jt.evaluate(model, cats)

    jt.save(
        jt.select(model, "norm.scale").apply(lambda scale: -scale), "other.safetensors", tokenizer
    )
    with pytest.raises(SystemExit, match="began with other weights"):
        main(["train", "cats.txt", "--steps=9", "--from=other.safetensors"])


@pytest.mark.parametrize(
    "args, message",
    [
        (["missing.txt"], "missing.txt"),
        (["pets.txt", "--encoding=utf9"], "no text encoding called 'utf9'"),
        (["taken/model.safetensors"], "as in --encoding 'cp1252'"),
        (["."], "part of the text"),
        (["pets.txt", "--out=taken"], "already holds a model"),
        (["pets.txt", *SMALL, "--context=400"], "context of 400"),
        (["pets.txt", "--heads=3"], "3 heads"),
        (["pets.txt", "--from=gpt2", "--width=8"], "--width is for a new model"),
    ],
)
def test_a_bad_command_exits_with_its_cause(args, message):
    Path("taken").mkdir()
    Path("taken/model.safetensors").write_bytes(b"caf\xe9s")
    with pytest.raises(SystemExit, match=f"^jaxtutor: .*{message}"):
        main(["train", *args])


def test_a_tpu_that_another_process_holds_is_a_plain_error(monkeypatch):
    def refuse(seed):
        raise RuntimeError("ABORTED: The TPU is already in use by process with pid 7.")

    monkeypatch.setattr("jax.random.key", refuse)
    with pytest.raises(SystemExit, match="another process holds the TPU"):
        main(["train", "pets.txt"])


def test_a_process_takes_only_the_gpu_memory_that_it_needs_unless_the_user_chose():
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    os.environ[name] = "true"
    machine.prepare()
    assert os.environ.pop(name) == "true"
    machine.prepare()
    assert os.environ[name] == "false"


def test_settings_are_added_but_never_replaced_and_the_cache_is_trimmed(monkeypatch, tmp_path):
    cache = tmp_path / "cache" / "jaxtutor" / "jax"
    cache.mkdir(parents=True)
    for age, name in enumerate(["new-cache", "old-cache"]):
        (cache / name).write_bytes(bytes(6))
        os.utime(cache / name, (1000 - age,) * 2)
    monkeypatch.setattr(machine, "MOST_CACHED_BYTES", 10)
    os.environ["JAX_NUM_CPU_DEVICES"] = "5"
    machine.prepare()
    assert [os.environ[name] for name in SETTINGS[:2]] == ["5", str(cache)]
    assert [path.name for path in cache.iterdir()] == ["new-cache"]


def write_chat_model_and_chats():
    tokenizer = tokenizer_with(CHATML)
    config = jt.TransformerConfig(tokenizer.vocab_size, 32, layers=1, heads=1, width=64)
    config = dataclasses.replace(config, end_tokens=tuple(tokenizer.encode("<|im_end|>")))
    model = jt.Transformer.init(config, jax.random.key(0))
    model = jt.select(model, "embedding").apply(lambda table: 8 * table)
    jt.save(model, "chat.safetensors", tokenizer)
    jt.save(model, "base.safetensors", tokenizer_with(None))
    chats = [turns(f"Hi {n}", "Hello cat") for n in range(10)] + [turns("dog " * 99, "Bye")]
    Path("chats.jsonl").write_text("".join(json.dumps({"messages": c}) + "\n" for c in chats))
    return model


def test_conversations_train_adapters_and_the_saved_model_chats(capsys):
    base = write_chat_model_and_chats()
    flags = ["--from=chat.safetensors", "--max-tokens=32", "--lora=4", "--lora-alpha=8"]
    flags.append("--save-pretrained")
    with pytest.warns(UserWarning, match="Left out 1 .* chats.jsonl, line 11"):
        assert main(["train", "chats.jsonl", *flags, "--steps=300", "--learning-rate=0.005"]) == 0
    assert "Hi 9<|im_end|>\n<|im_start|>assistant\nHello cat<|im_end|>\n" in capsys.readouterr().out

    model, tokenizer = jt.load("chats-run/model.safetensors")
    reply = jt.generate(model, tokenizer.chat(turns("Hi 3")), 9, temperature=0)
    assert tokenizer.decode(reply) == "Hello cat<|im_end|>"
    pieces = jt.stream(model, tokenizer, tokenizer.chat(turns("Hi 3")), 9, temperature=0)
    assert "".join(pieces) == "Hello cat"
    changed = {change.path.split(".")[-2] for change in jt.diff(base, jt.merge_lora(model))}
    assert changed == {"qkv", "out", "up", "down"}

    exported, exported_tokenizer = jt.load_pretrained("chats-run/pretrained")
    ids = exported_tokenizer.chat(turns("Hi 3"))
    assert jt.generate(exported, ids, 9, temperature=0).tolist() == reply.tolist()


@pytest.mark.parametrize(
    "args, message",
    [
        (["chats.jsonl"], "holds conversations, which need a chat model"),
        (["chats.jsonl", "--from=base.safetensors"], "has no chat template"),
        (["chats.jsonl", "--from=chat.safetensors"], "line 11: It has .* --max-tokens 32"),
        (["pets.txt", "--from=chat.safetensors", "--format=chats"], "pets.txt, line 1"),
        (["pets.txt", "--from=chat.safetensors", "--lora", "--lora-on=nothing"], "nothing"),
        (["other.jsonl", "--from=chat.safetensors"], r"line 1: .* This has \['text'\]"),
        (["pets.txt", "--lora=4"], "Name one with --from"),
        (["pets.txt", "--lora-alpha=4"], "--lora-alpha needs --lora"),
        (["pets.txt", "--max-tokens=4"], "is for conversations"),
    ],
)
def test_a_bad_command_for_conversations_or_lora_exits_with_its_cause(args, message):
    write_chat_model_and_chats()
    Path("other.jsonl").write_text('{"text": "Hi"}')
    with pytest.raises(SystemExit, match=f"^jaxtutor: .*{message}"):
        main(["train", *args])
