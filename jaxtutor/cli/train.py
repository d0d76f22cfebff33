"""`jaxtutor train` trains a transformer on a text file, or fine-tunes one on conversations.

JAX reads its settings when it is imported, so this module imports it only after
`machine.prepare()`. The names of `jt` are imported when they are first used.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxtutor as jt
from jaxtutor.cli.arguments import Commands, at_least, path_argument
from jaxtutor.course.jax_errors import CommonJaxError, recognise_error
from jaxtutor.data.errors import ArgumentAdvice
from jaxtutor.system import machine

if TYPE_CHECKING:
    from jaxtutor.data.tokenizers import Tokenizer
    from jaxtutor.training.loop import Run

_DEFAULT_SIZES: dict[str, Any] = {"layers": 4, "heads": 4, "width": 128, "dropout": 0.0}
_DEFAULT_CONTEXT = 64  # of a new model
_LONGEST_DEFAULT_WINDOW = 128  # a pretrained model's whole context would make each step slow
_FINE_TUNING_RATE = 5e-5
_LORA_RATE = 5e-4
_LORA_LAYERS = ["blocks.*.attention", "blocks.*.mlp"]
_SAMPLE_TOKENS = 200
_SAMPLE_TEMPERATURE = 0.8
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MODEL_FILE = "model.safetensors"
_PRETRAINED_FOLDER = "pretrained"
_INTERRUPTED = 130  # the exit code that shells use for Ctrl-C


def add_command(commands: Commands) -> argparse.ArgumentParser:
    """Declares the command and its flags."""
    command = commands.add_parser(
        "train", help="train a transformer on a text or on chats", epilog="Run it again to resume."
    )
    command.add_argument(
        "file",
        type=path_argument,
        metavar="FILE",
        help="a text file, a folder of them, or conversations as JSON Lines",
    )
    command.add_argument("--format", choices=["text", "chats"], help="default: by the content")
    command.add_argument("--encoding", help="of the text, if it is not UTF-8 and has no BOM")
    command.add_argument("--out", type=path_argument, metavar="DIR", help="default: ./FILE-run")
    command.add_argument(
        "--max-tokens", type=at_least(1, int), metavar="N", help="leave out longer conversations"
    )
    command.add_argument(
        "--save-pretrained", action="store_true", help="also write DIR/pretrained, for transformers"
    )

    add = command.add_argument_group("the model").add_argument
    add("--from", dest="start", metavar="MODEL", help="fine-tune a saved or pretrained one")
    add("--tokenizer", choices=["char", "byte", "bpe"], help="default: char")
    add("--vocab-size", type=int, metavar="N", help="of a BPE (default: 1024)")
    add("--layers", type=int, metavar="N", help="default: 4")
    add("--heads", type=int, metavar="N", help="default: 4")
    add("--width", type=int, metavar="N", help="default: 128")
    add(
        "--context",
        type=int,
        metavar="N",
        help="default: 64, up to 128 with --from, or all for chats",
    )
    add("--dropout", type=float, metavar="RATE", help="default: 0")

    add = command.add_argument_group(
        "LoRA, which trains only adapters on the model in --from"
    ).add_argument
    add("--lora", type=at_least(1, int), nargs="?", const=8, metavar="RANK", help="default rank: 8")
    add("--lora-alpha", type=at_least(1e-6, float), metavar="ALPHA", help="default: the rank")
    add(
        "--lora-on",
        action="append",
        metavar="PATTERN",
        help="may be repeated (default: each attention and MLP)",
    )

    add = command.add_argument_group("the run").add_argument
    add("--steps", type=int, metavar="N", default=2000, help="default: 2000")
    add("--batch", type=int, metavar="N", default=12, help="default: 12")
    add(
        "--learning-rate",
        type=float,
        metavar="RATE",
        help="default: by width, 5e-5 with --from, 5e-4 with LoRA",
    )
    add("--seed", type=int, metavar="N", default=0, help="default: 0")
    add("--checkpoint-every", type=int, metavar="N", default=250, help="steps (default: 250)")
    add("--accumulate", type=int, metavar="N", default=1, help="split each batch in N microbatches")
    add("--precision", choices=["float32", "bfloat16"], help="default: by device")
    add("--remat", action="store_true", help="recompute each block, to save memory")
    add("--layout", choices=["data", "fsdp", "tensor"], help="how devices share the work")
    return command


def run(options: argparse.Namespace) -> int:
    """Trains a model, saves it, and prints a sample of its text. Returns the exit code."""
    machine.prepare()
    warnings.formatwarning = lambda message, *_: f"jaxtutor: {message}\n"
    try:
        return _train_and_save(options)
    except ArgumentAdvice as advice:
        sys.exit(f"jaxtutor: {advice.message(_as_flag)}")
    except ValueError as error:
        sys.exit(f"jaxtutor: {error}")
    except RuntimeError as error:
        if recognise_error(error) is not CommonJaxError.TPU_IN_USE:
            raise
        sys.exit(
            "jaxtutor: another process holds the TPU, which serves one at a time. End it, or shut "
            "down its kernel if it is a notebook. To train on the CPU, set JAX_PLATFORMS=cpu."
        )


def _as_flag(argument: str, value: str | int) -> str:
    return f"{_flag_name(argument)} {value!r}"


def _flag_name(argument: str) -> str:
    return f"--{argument.replace('_', '-')}"


def _train_and_save(options: argparse.Namespace) -> int:
    folder = _output_folder(options)
    _check_lora_flags(options)
    model, data = _new_model(options) if options.start is None else _loaded_model(options)
    size = f"{jt.count_params(model):,} parameters"
    if _has_adapters(model):
        size += f", of which {jt.count_params(model, trainable=True):,} are trained"
    print(data)
    print(f"{size}, with checkpoints in {folder}", flush=True)

    result = _train(model, data, folder, options)
    if not result.losses:
        return _INTERRUPTED
    jt.save(result.model, folder / _MODEL_FILE, data.tokenizer)
    if result.validation_loss is not None:  # a single conversation leaves nothing to hold out
        print(f"Validation loss {result.validation_loss:.3f}.", end=" ")
    print(f"Saved {folder / _MODEL_FILE}.")
    if len(result.losses) < options.steps:
        print("Run the same command again to go on.")
        return _INTERRUPTED
    if options.save_pretrained:
        jt.save_pretrained(result.model, folder / _PRETRAINED_FOLDER, data.tokenizer)
        print(f"Saved {folder / _PRETRAINED_FOLDER}, for transformers.")
    if _is_chat_data(data):
        _print_reply(result.model, data)
    else:
        _print_sample(result.model, data)
    return 0


def _check_lora_flags(options: argparse.Namespace) -> None:
    if options.lora is not None and options.start is None:
        raise ValueError("--lora adapts a model that is trained already. Name one with --from.")
    for name in ("lora_alpha", "lora_on"):
        if getattr(options, name) is not None and options.lora is None:
            raise ValueError(f"{_flag_name(name)} needs --lora, which gives the rank.")


def _train(model: Any, data: jt.TextData, folder: Path, options: argparse.Namespace) -> Run:
    """Calls `jt.train`, and explains its errors in terms of the command line."""
    from jaxtutor.training.checkpoints.resuming import DifferentWeightsError
    from jaxtutor.transformer.model import require_transformer

    learning_rate = options.learning_rate
    if learning_rate is None and options.start is not None:
        learning_rate = _LORA_RATE if _has_adapters(model) else _FINE_TUNING_RATE
    context = options.context or None
    if context is None and not _is_chat_data(data):  # a batch of chats is only as wide as it needs
        context = min(require_transformer(model).config.context, _LONGEST_DEFAULT_WINDOW)
    new_steps: list[int] = []
    try:
        result = jt.train(
            model,
            data,
            steps=options.steps,
            batch=options.batch,
            checkpoint_dir=folder / "checkpoints",
            checkpoint_every=options.checkpoint_every,
            seed=options.seed,
            learning_rate=learning_rate,
            context=context,
            accumulate=options.accumulate,
            precision=options.precision,
            remat=options.remat,
            layout=options.layout,
            on_step=lambda step, _: new_steps.append(step),
        )
    except DifferentWeightsError:
        model_name = options.start or "this model"
        raise ValueError(
            f"{folder} holds a run that began with other weights than {model_name}'s. "
            "Name another folder with --out."
        ) from None
    except FloatingPointError as error:
        path = folder / "last-good.safetensors"
        jt.save(vars(error)["run"].model, path, data.tokenizer)
        sys.exit(f"jaxtutor: {error}\nThe last good model is {path}.")
    if len(result.losses) == options.steps and not new_steps:
        print(
            f"The run in {folder} was finished already, so no step was taken. To train its model "
            "further, name it with --from, and another folder with --out."
        )
    return result


def _output_folder(options: argparse.Namespace) -> Path:
    text_path = options.file.resolve()
    folder = options.out or Path(f"{text_path.stem}-run")
    if folder.resolve().is_relative_to(text_path):
        raise ValueError(f"{folder} would be read as part of the text. Name another with --out.")
    has_checkpoints = any(folder.glob("checkpoints/step-*"))
    if (folder / _MODEL_FILE).exists() and not has_checkpoints:
        raise ValueError(f"{folder} already holds a model. Name another folder with --out.")
    return folder


def _read_data(options: argparse.Namespace, tokenizer: Tokenizer | str | None) -> jt.TextData:
    """Reads the file as conversations or as plain text."""
    from jaxtutor.data.chat.json_files import looks_like_conversations

    has_template = getattr(tokenizer, "chat_template", None) is not None
    if options.format is not None:
        holds_chats = options.format == "chats"
    elif has_template and options.file.suffix.lower() in _JSON_SUFFIXES:
        holds_chats = True  # an unknown layout is then an error, and the model does not learn JSON
    else:
        holds_chats = looks_like_conversations(options.file, options.encoding)

    if not holds_chats:
        if options.max_tokens is not None:
            raise ValueError("--max-tokens is for conversations. For a text, use --context.")
        return jt.TextData.from_file(
            options.file, tokenizer, encoding=options.encoding, vocab_size=options.vocab_size
        )
    if tokenizer is None or isinstance(tokenizer, str) or not has_template:
        lack = f", and {options.start} has no chat template" if options.start else ""
        raise ValueError(
            f"{options.file} holds conversations, which need a chat model{lack}. Name one with "
            "--from. To train on the file as plain text, add --format text."
        )
    return jt.TextData.from_chats(
        options.file, tokenizer, max_tokens=options.max_tokens, encoding=options.encoding
    )


def _is_chat_data(data: jt.TextData) -> bool:
    from jaxtutor.data.text import ChatData

    return isinstance(data, ChatData)


def _new_model(options: argparse.Namespace) -> tuple[Any, jt.TextData]:
    """Reads the text, and builds an untrained transformer with that text's vocabulary."""
    import jax

    data = _read_data(options, options.tokenizer)
    sizes = dict(_DEFAULT_SIZES)
    for name in sizes:
        if getattr(options, name) is not None:
            sizes[name] = getattr(options, name)
    context = _DEFAULT_CONTEXT if options.context is None else options.context
    config = jt.TransformerConfig(data.vocab_size, context, bias=False, **sizes)
    return jt.Transformer.init(config, jax.random.key(options.seed)), data


def _loaded_model(options: argparse.Namespace) -> tuple[Any, jt.TextData]:
    """Loads the model that --from names, and reads the text with that model's tokenizer."""
    for name in (*_DEFAULT_SIZES, "tokenizer", "vocab_size"):
        if getattr(options, name) is not None:
            flag = _flag_name(name)
            raise ValueError(f"{flag} is for a new model. The one in --from has its own.")

    path = Path(options.start).expanduser()
    is_folder_of_a_run = (path / _MODEL_FILE).is_file() and not (path / "config.json").exists()
    if is_folder_of_a_run:
        path /= _MODEL_FILE
    is_saved_model = path.suffix == ".safetensors" or path.is_file()
    loaded = jt.load(path) if is_saved_model else jt.load_pretrained(options.start)
    if not isinstance(loaded, tuple) or loaded[1] is None:
        raise ValueError(f"{options.start} has no tokenizer, so it can't read the text.")
    model, tokenizer = loaded
    if options.lora is not None:
        model = _with_new_adapters(model, options)
    return model, _read_data(options, tokenizer)


def _has_adapters(model: Any) -> bool:
    from jaxtutor.surgery.lora_layer import LoRA

    return bool(jt.select(model, LoRA, allow_empty=True))


def _with_new_adapters(model: Any, options: argparse.Namespace) -> Any:
    """Returns the model with LoRA. The adapters of an earlier run become part of its weights."""
    import jax

    from jaxtutor.tree.select import SelectionError

    if _has_adapters(model):
        model = jt.merge_lora(model)
    layers = options.lora_on or _LORA_LAYERS
    key = jax.random.key(options.seed)
    try:
        return jt.lora(model, layers, options.lora, key=key, alpha=options.lora_alpha)
    except SelectionError as error:
        raise ValueError(f"Name the layers to adapt with --lora-on. {error}") from None


def _print_reply(model: Any, data: jt.TextData) -> None:
    """Prints the start of a conversation, and the model's likeliest reply."""
    from jaxtutor.transformer.model import require_transformer

    room = require_transformer(model).config.context - len(data.prompt)
    reply = jt.generate(model, data.prompt, min(_SAMPLE_TOKENS, room), temperature=0)
    text = data.tokenizer.decode(data.prompt + reply.tolist())
    print(f"\n{_printable(text)}")


def _print_sample(model: Any, data: jt.TextData) -> None:
    prompt = data.tokenizer.decode(data.prompt)
    print(f"\n{_printable(prompt)}", end="")
    sample = jt.stream(
        model, data.tokenizer, prompt, _SAMPLE_TOKENS, _SAMPLE_TEMPERATURE, slide=True
    )
    for text in sample:
        print(_printable(text), end="", flush=True)
    print()


def _printable(text: str) -> str:
    """Replaces control codes, and characters that the terminal's encoding lacks, with "?"."""
    characters = [char if char.isprintable() or char in "\n\t" else "?" for char in text]
    encoding = sys.stdout.encoding or "utf-8"
    return "".join(characters).encode(encoding, "replace").decode(encoding)
