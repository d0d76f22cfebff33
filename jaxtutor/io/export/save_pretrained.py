"""Defines `jt.save_pretrained`, which writes a model for transformers, or an adapter for PEFT."""

import os
import warnings
from pathlib import Path
from typing import Any

from jaxtutor.data.tokenizers import PretrainedTokenizer, Tokenizer
from jaxtutor.io.adapters.finding import BASE_FOLDER
from jaxtutor.io.adapters.modules import why_no_adapter
from jaxtutor.io.adapters.named_base import BaseOfAdapter, UnsuitableBaseError, checked_base
from jaxtutor.io.adapters.writing import write_adapter
from jaxtutor.io.export.fitting import FittedModel, fit_to_family
from jaxtutor.io.export.model_folder import check_can_replace, replacing_model_in
from jaxtutor.io.export.model_writer import WEIGHTS_NAME, write_model
from jaxtutor.io.export.plain_model import PlainModel, plain_model
from jaxtutor.io.export.tokenizer_writer import (
    as_pretrained_tokenizer,
    families_ruled_out_by,
    tokenizer_files,
)
from jaxtutor.io.families import FAMILIES
from jaxtutor.io.stored_model import checksum_of_files
from jaxtutor.surgery.lora import recorded_source
from jaxtutor.surgery.lora_base import ModelSource
from jaxtutor.transformer.model import require_transformer
from jaxtutor.tree.walk import Place


def save_pretrained(
    model: Any,
    folder: str | os.PathLike[str],
    tokenizer: Tokenizer | None = None,
    *,
    base: str | os.PathLike[str] | None = None,
) -> None:
    """Writes a model to a folder from which Hugging Face's transformers gets the same logits.

    A model with LoRA layers is written as a PEFT adapter that names its base model. If that base
    exists nowhere else, it is written too, to a folder inside. An edit that the format can't hold
    is refused by its path, before anything is written.

    An earlier model in the folder is replaced, and other files are kept. If saving fails, the
    folder stays as it was.

    Args:
        model: A `Transformer` that fits one of the families that `jt.load_pretrained` loads.
        folder: The folder to write to. It is made if it does not exist.
        tokenizer: The model's tokenizer, from `jt.load_pretrained` or from a `jt.TextData`.
        base: The folder or the hub name of the base model that an adapter is to name. By default
            it is where the model was loaded from. Its weights are compared with the model's.

    >>> data = jt.TextData.from_text("abracadabra" * 9)
    >>> jt.save_pretrained(model, "exported", data.tokenizer)
    >>> loaded, tokenizer = jt.load_pretrained("exported")
    >>> jt.diff(model, loaded)
    No differences.
    """
    if isinstance(model, str | os.PathLike) or not isinstance(folder, str | os.PathLike):
        raise TypeError("The folder comes second: jt.save_pretrained(model, folder, tokenizer).")
    require_transformer(model)
    folder = Path(folder).expanduser().resolve()
    plain = plain_model(model)
    if tokenizer is not None:
        tokenizer = as_pretrained_tokenizer(tokenizer, vocab=plain.transformer.embedding.shape[0])
    if base is not None and not plain.adapters:
        raise ValueError("base= is for a model with LoRA layers, and this one has none.")

    # An adapter's folder has no config.json, so no family decides how its tokenizer is read.
    fitted = fit_to_family(plain, {} if plain.adapters else families_ruled_out_by(tokenizer))
    _check_peft_can_hold(plain)
    source = recorded_source(model) if base is None else _as_source(base)
    named_base = None
    if plain.adapters and source is not None:
        named_base = _base_to_name(plain, source, folder, is_users_choice=base is not None)
    check_can_replace(folder, has_tokenizer=tokenizer is not None)

    with replacing_model_in(folder) as draft:
        if not plain.adapters:
            write_model(draft, fitted, tokenizer)
        else:
            write_adapter(draft, named_base or _write_base(fitted, tokenizer, draft, folder))
        if tokenizer is not None:
            context = plain.transformer.config.context
            for name, content in tokenizer_files(tokenizer, context).items():
                (draft / name).write_bytes(content)


def _check_peft_can_hold(model: PlainModel) -> None:
    for weight in Place(model.transformer).leaves():
        if weight.path in model.adapters and (reason := why_no_adapter(weight)):
            raise ValueError(
                f"Can't write the adapter on {model.original_path(weight.path)}: {reason} "
                "Write jt.merge_lora(model) instead."
            )


def _as_source(base: str | os.PathLike[str]) -> ModelSource:
    is_hub_name = isinstance(base, str) and not Path(base).expanduser().exists()
    return ModelSource(str(base) if is_hub_name else str(Path(base).expanduser().absolute()))


def _base_to_name(
    model: PlainModel, source: ModelSource, folder: Path, *, is_users_choice: bool
) -> BaseOfAdapter | None:
    """Returns the base at `source` if an adapter on it gives the model, and otherwise None."""
    if Path(source.name).resolve() == folder and (folder / "config.json").exists():
        raise FileExistsError(
            f"{folder} holds the base model, which the adapter needs and would replace. Choose "
            "another folder, or write jt.merge_lora(model)."
        )
    try:
        return checked_base(model, source)
    except UnsuitableBaseError as error:
        problem = f"{source.name} can't be the adapter's base, because {error}."
        if is_users_choice:
            raise ValueError(f"{problem} Leave out base=, or name another.") from error
        warnings.warn(f"{problem} So the base is written to {folder / BASE_FOLDER}.", stacklevel=3)
        return None


def _write_base(
    fitted: FittedModel, tokenizer: PretrainedTokenizer | None, draft: Path, folder: Path
) -> BaseOfAdapter:
    """Writes the model without its adapters, as the base that they will name.

    It goes in a folder of its own. Beside the adapter, transformers would load it without the
    adapter wherever PEFT is not installed, and say nothing.
    """
    write_model(draft / BASE_FOLDER, fitted, tokenizer)
    return BaseOfAdapter(
        source=ModelSource(str(folder / BASE_FOLDER)),
        checksum=checksum_of_files([draft / BASE_FOLDER / WEIGHTS_NAME]),
        family=FAMILIES[fitted.options["model_type"]],
        model=fitted.model,
        changed=set(),
        both_are_tied=fitted.options["tie_word_embeddings"],
    )
