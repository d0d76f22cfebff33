"""Switches a model from training to inference."""

from jaxtutor.effects.handlers import handler_of, requests_in
from jaxtutor.nn.dropout import Dropout
from jaxtutor.tree.interop import inference_mode
from jaxtutor.tree.layer import Model
from jaxtutor.tree.rewrite import edited, rewrite
from jaxtutor.tree.walk import Place


def inference(model: Model) -> Model:
    """Turns dropout off, and makes batch norms use their running statistics.

    This works on jaxtutor's layers, and on those of Flax NNX, Equinox and Penzai. A Linen or Haiku
    model has no such switch in its tree, so you must pass the mode to its `apply`.

    Args:
        model: Any model. It is not changed.

    Returns:
        A copy of the model, in inference mode.

    >>> jt.inference(nn.Dropout(0.5))(jnp.ones(3)).tolist()
    [1.0, 1.0, 1.0]
    """
    layers = [place for place in Place(model).walk() if _has_training_mode(place.node)]
    model = edited(model, layers, lambda _, layer: _for_inference(layer))
    # `edited` has copied every mutable module, so this does not change the user's own.
    inference_mode.switch_mutable_modules(model)
    return model


def _has_training_mode(node: object) -> bool:
    return isinstance(node, Dropout) or inference_mode.has_training_mode(node)


def _for_inference(layer: object) -> object:
    return Dropout(0.0) if isinstance(layer, Dropout) else inference_mode.for_inference(layer)


def without_unseeded_dropout(model: Model) -> Model:
    """Returns the model with dropout turned off, except where the model holds a Seed for it."""
    unseeded = []
    for request in requests_in(Place(model)):
        layer = request.parent
        if layer and isinstance(layer.node, Dropout) and not handler_of(request):
            unseeded.append(layer)
    return rewrite(model, unseeded, lambda *_: Dropout(0.0))
