"""What `jaxtutor train` does. Its flags are in cli.py."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

import jax

from jaxtutor.data.text import TextData
from jaxtutor.generation.generate import stream
from jaxtutor.io.pretrained import load_pretrained
from jaxtutor.io.saving import load, save
from jaxtutor.training.checkpoints.resuming import OtherWeights
from jaxtutor.training.train import train
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.transformer.model import Transformer, require_transformer
from jaxtutor.tree.counting import count_params

_SIZES: dict[str, Any] = {"layers": 4, "heads": 4, "width": 128, "dropout": 0.0}
_FINE_TUNING_RATE = 5e-5


def main(options: argparse.Namespace) -> int:
    folder = _folder(options)
    model, data = _new(options) if options.start is None else _pretrained(options)
    print(f"{data}\n{count_params(model):,} parameters, with checkpoints in {folder}", flush=True)
    rate = options.learning_rate
    if rate is None and options.start is not None:
        rate = _FINE_TUNING_RATE
    passed_on = ["steps", "batch", "seed", "accumulate", "precision", "remat", "layout"]
    try:
        run = train(
            model,
            data,
            checkpoint_dir=folder / "checkpoints",
            checkpoint_every=options.checkpoint_every,
            learning_rate=rate,
            context=options.context or min(require_transformer(model).config.context, 128),
            **{name: getattr(options, name) for name in passed_on},
        )
    except OtherWeights:
        model_name = options.start or "this model"
        raise ValueError(
            f"{folder} holds a run that began with other weights than {model_name}'s. "
            "Name another folder with --out."
        ) from None
    except FloatingPointError as error:
        save(vars(error)["run"].model, folder / "last-good.safetensors", data.tokenizer)
        sys.exit(f"jaxtutor: {error}\nThe last good model is {folder / 'last-good.safetensors'}.")
    if not run.losses:
        return 130
    save(run.model, folder / "model.safetensors", data.tokenizer)
    print(f"Validation loss {run.validation_loss:.3f}. Saved {folder / 'model.safetensors'}.")
    if len(run.losses) < options.steps:
        print("Run the same command again to go on.")
        return 130
    _print_sample(run.model, data)
    return 0


def _folder(options: argparse.Namespace) -> Path:
    text = options.file.resolve()
    folder = options.out or Path(f"{text.stem}-run")
    if folder.resolve().is_relative_to(text):
        raise ValueError(f"{folder} would be read as part of the text. Name another with --out.")
    if (folder / "model.safetensors").exists() and not any(folder.glob("checkpoints/step-*")):
        raise ValueError(f"{folder} already holds a model. Name another folder with --out.")
    return folder


def _text(options: argparse.Namespace, tokenizer: Any) -> TextData:
    settings = {"encoding": options.encoding, "vocab_size": options.vocab_size}
    try:
        return TextData.from_file(options.file, tokenizer, **settings)
    except ValueError as error:  # its advice is in terms of Python's arguments
        raise ValueError(re.sub(r"\b(encoding|tokenizer)=(?=')", r"--\1 ", str(error))) from None


def _new(options: argparse.Namespace) -> tuple[Any, TextData]:
    data = _text(options, options.tokenizer)
    sizes = _SIZES | {it: vars(options)[it] for it in _SIZES if vars(options)[it] is not None}
    context = 64 if options.context is None else options.context
    config = TransformerConfig(data.vocab_size, context, bias=False, **sizes)
    return Transformer.init(config, jax.random.key(options.seed)), data


def _pretrained(options: argparse.Namespace) -> tuple[Any, TextData]:
    for name in (*_SIZES, "tokenizer", "vocab_size"):
        if getattr(options, name) is not None:
            flag = f"--{name.replace('_', '-')}"
            raise ValueError(f"{flag} is for a new model. The one in --from has its own.")
    path = Path(options.start).expanduser()
    if (path / "model.safetensors").is_file() and not (path / "config.json").exists():
        path /= "model.safetensors"  # the folder of an earlier run
    is_saved = path.suffix == ".safetensors" or path.is_file()
    loaded = load(path) if is_saved else load_pretrained(options.start)
    if not isinstance(loaded, tuple) or loaded[1] is None:
        raise ValueError(f"{options.start} has no tokenizer, so it can't read the text.")
    return loaded[0], _text(options, loaded[1])


def _print_sample(model: Any, data: TextData) -> None:
    prompt = data.tokenizer.decode(data.prompt)
    print(f"\n{_printable(prompt)}", end="")
    for piece in stream(model, data.tokenizer, prompt, 200, 0.8, slide=True):
        print(_printable(piece), end="", flush=True)
    print()


def _printable(text: str) -> str:
    """A model may write control codes, or characters that the terminal has no bytes for."""
    text = "".join(it if it.isprintable() or it in "\n\t" else "?" for it in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)
