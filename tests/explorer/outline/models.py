"""Builds models that have shapes but no weights."""

import jax

import jaxtutor as jt

KEY = jax.random.key(0)


def shapes_of(*sizes, **options):
    config = jt.TransformerConfig(*sizes, **options)
    return jax.eval_shape(lambda: jt.Transformer.init(config, KEY))
