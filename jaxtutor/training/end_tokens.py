"""Makes a model that is trained on conversations stop where their replies end."""

from typing import Any

from jaxtutor.data.text import ChatData
from jaxtutor.transformer.model import find_transformer
from jaxtutor.tree.select import select


def with_end_tokens_of(data: Any, model: Any) -> Any:
    """Returns the model with the tokens that end the data's replies among its end tokens.

    A base model knows only the token that ends a document. Without the token that ends a turn, it
    would learn to finish its reply, and generation would still go on.
    """
    transformer = find_transformer(model)
    if transformer is None or not isinstance(data, ChatData):
        return model
    config = transformer.config
    # A token outside the vocabulary is left for the check of the data to report.
    missing = [
        token
        for token in data.chats.training.end_of_turn_tokens(data.tokenizer)
        if token not in config.end_tokens and token < len(transformer.embedding)
    ]
    if not missing:
        return model
    return select(model, "config.end_tokens").set((*config.end_tokens, *missing))
