"""Insert the adapters.

`where` is a pattern that picks some `nn.Linear` layers of `model`, each with a weight of shape
`(outputs, inputs)`. Return the model with each of them replaced by a `LoRALinear` that holds it.

Draw each `lora_a` from a normal distribution with standard deviation `1 / sqrt(inputs)`, with a key
of its own that comes from `key`. Each `lora_b` starts at zero, and the scale is `alpha / rank`.
"""

import functools
import zlib

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

LoRALinear = earlier("LoRALinear")

exercise = Exercise(
    hints=[
        "Write an inner function that takes one layer and returns its `LoRALinear`. Then "
        "`jt.select(model, where).apply` does the rest.",
        "`outputs, inputs = layer.weight.shape` gives the sizes. `lora_a` is (rank, inputs), and "
        "`lora_b` is (outputs, rank). Make the iterator of keys outside the inner function.",
        "`lora_a` is `jax.random.normal(next(keys), (rank, inputs)) / inputs**0.5`. Return "
        "`LoRALinear(layer, lora_a, lora_b, alpha / rank)`.",
    ],
    explanation="With `lora_b` zero the product is zero, so the model starts as it was, and the "
    "random `lora_a` gives `lora_b` a gradient. Dividing by the root of `inputs` keeps the numbers "
    "that it reads at about the size of the inputs. The old layer goes inside the new one as it "
    "is, so no weight is copied.",
    forbidden=[jt.lora],
    jit=False,
)
RANK, ALPHA = 8, 12.0


@exercise.starter
def insert_lora(model, where, rank, alpha, key):
    """The model with a new LoRALinear around each layer at `where`."""
    raise NotImplementedError


@exercise.reference
def reference(model, where, rank, alpha, key):
    layers = jt.select(model, where)
    keys = iter(jax.random.split(key, len(layers)))

    def adapt(layer):
        outputs, inputs = layer.weight.shape
        lora_a = jax.random.normal(next(keys), (rank, inputs)) / inputs**0.5
        return LoRALinear(layer, lora_a, jnp.zeros((outputs, rank)), alpha / rank)

    return layers.apply(adapt)


def variant(model, where, rank, alpha, key, a=None, b=0.0, scale=None, key_for=None):
    for path in jt.select(model, where).paths:
        layer = jt.select(model, path).get()
        outputs, inputs = layer.weight.shape
        number = zlib.crc32(path.encode()) % 1000
        own = key_for(key, number) if key_for else jax.random.fold_in(key, number)
        lora_a = jax.random.normal(own, (rank, inputs)) * (inputs**-0.5 if a is None else a)
        lora_b = jax.random.normal(own, (outputs, rank)) * b
        new = LoRALinear(layer, lora_a, lora_b, alpha / rank if scale is None else scale)
        model = jt.select(model, path).set(new)
    return model


exercise.alternative(variant)


@functools.cache
def tiny_model():
    rng = np.random.default_rng(0)

    def linear(outputs, inputs):
        return nn.Linear(jnp.asarray(np.float32(rng.normal(size=(outputs, inputs)))))

    return nn.Sequential(
        [nn.Sequential([linear(16, 100), linear(100, 16)]) for _ in range(2)],
    )


def inserted(answer, seed=0):
    return answer(tiny_model(), "*.0", RANK, ALPHA, jax.random.key(seed))


def adapters(model):
    return jt.select(model, lambda node: hasattr(node, "lora_a"), allow_empty=True)


def first(answer, seed=0):
    return adapters(inserted(answer, seed)).get()[0]


def mistake(name, why, sign=None, **options):
    found = exercise.mistake(name, why, sign)
    found(functools.partial(variant, **options))
    return found


mistake(
    "both factors zero",
    "Your adapters change nothing, and never will: each factor's gradient is multiplied by the "
    "other factor.",
    sign=lambda answer: not first(answer).lora_a.any() and not first(answer).lora_b.any(),
    a=0.0,
)
mistake(
    "both factors random",
    "Your adapters change the model before any training. Their product must start at zero.",
    sign=lambda answer: first(answer).lora_a.any() and first(answer).lora_b.any(),
    b=0.1,
)
mistake(
    "factors swapped",
    "Your `lora_a` is zero and your `lora_b` is random. That can learn too, but LoRA, and the "
    "task, have it the other way round.",
    sign=lambda answer: not first(answer).lora_a.any() and first(answer).lora_b.any(),
    a=0.0,
    b=0.1,
)
mistake(
    "scale missing",
    "Your layers' scale is not `alpha` divided by the rank.",
    sign=lambda answer: first(answer).scale != ALPHA / RANK,
    scale=1.0,
)(functools.partial(variant, scale=ALPHA))
mistake(
    "wrong spread",
    "The standard deviation of your `lora_a` is not 1 / sqrt(inputs). A plain draw has 1, "
    "and the inputs are the weight's last axis.",
    a=1.0,
)
mistake(
    "one key for all",
    "Your adapters all start with the same `lora_a`. Split the key once, outside the function that "
    "makes an adapter.",
    key_for=lambda key, number: key,
)
mistake(
    "key ignored",
    "Your adapters are the same whatever `key` is. Make their keys from the one you are given.",
    key_for=lambda key, number: jax.random.key(number),
)


@exercise.mistake(
    "too many matches",
    "You adapt every linear layer. Only those at `where` should get an adapter.",
)
def everywhere(model, where, rank, alpha, key):
    return reference(model, nn.Linear, rank, alpha, key)


@exercise.mistake(
    "edit dropped",
    "Your model has no adapters. `.apply` returns a new model, and that is the one to return.",
)
def dropped(model, where, rank, alpha, key):
    return model


@exercise.cases
def cases(rng):
    yield f"two layers of 100 inputs and 16 outputs, with rank {RANK} and alpha {ALPHA:g}", ()


@exercise.observe
def new_layers(answer):
    if not callable(model := inserted(answer)):
        return model
    found = adapters(model)
    return {
        f"layer {path}": {
            "base": layer.base.weight,
            "shape of lora_a": str(layer.lora_a.shape),
            "lora_b": layer.lora_b,
            "scale": float(layer.scale),
        }
        for path, layer in zip(found.paths, found.get(), strict=True)
    }


def factors(answer, seed=0):
    return [np.asarray(layer.lora_a) for layer in adapters(inserted(answer, seed)).get()]


@exercise.rule("`lora_a` should have mean 0 and a standard deviation of 1 / sqrt(inputs).")
def has_the_spread(answer):
    return all(abs(a.mean()) < 0.03 and 0.08 < a.std() < 0.12 for a in factors(answer))


@exercise.rule("Each adapter should start with a `lora_a` of its own.")
def differ_from_each_other(answer):
    drawn = factors(answer)
    return len({a.tobytes() for a in drawn}) == len(drawn)


@exercise.rule("Another `key` should give other adapters.")
def depend_on_the_key(answer):
    return not any(map(np.array_equal, factors(answer), factors(answer, seed=1)))
