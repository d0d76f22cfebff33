"""A sample text, and ways to read a TextData back."""

import numpy as np

TEXT = "Café au lait,\ns'il vous plaît.\n" * 3


def ids_of(data):
    return np.concatenate([data.train, data.validation]).tolist()


def whole(data):
    """Returns the whole text, with its held-out part."""
    return data.tokenizer.decode(ids_of(data))
