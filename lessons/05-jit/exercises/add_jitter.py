"""Noise that survives compiling.

Under `jax.jit`, this adds the same noise on every call:

```python
def add_jitter(x, scale):
    return x + scale * np.random.normal(size=x.shape)
```

Write it with a key. Return `x`, of any shape, with independent normal noise of standard deviation
`scale` added to each item. Compiled or not, the same key must give the same result, and another key
another result.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Whatever should differ between calls must be computed from an argument, by JAX.",
        "Draw from `jax.random`, with the key that you are given. Making fresh keys is the "
        "caller's job.",
        "`jax.random.normal(key, shape)` has standard deviation 1. Ask for the shape of `x`, and "
        "leave the rest of the line as it was.",
    ],
    explanation="The key is an argument, so it is traced, and the recording holds the arithmetic "
    "that turns a key into noise. Each call runs that arithmetic on the key that it is given. "
    "NumPy's draw never touched a tracer, so only its result was recorded.",
    jit=False,  # every case is compiled
)


@exercise.starter
def add_jitter(key, x, scale):
    """x plus independent normal noise of standard deviation `scale`."""
    raise NotImplementedError


@exercise.reference
def reference(key, x, scale):
    return x + scale * jax.random.normal(key, x.shape)


@exercise.alternative
def split_first(key, x, scale):
    _, key = jax.random.split(key)
    return x - jax.random.normal(key, (x.size,)).reshape(x.shape) * scale


def compiled(answer, key, x, scale):
    return jax.jit(answer)(key, x, scale)


exercise.observe(compiled)


def noise(answer, seed, scale=3.0):
    x = np.full((60, 100), 5, np.float32)
    return np.asarray(compiled(answer, jax.random.key(seed), x, np.float32(scale))) - x


def follows_the_key(answer):
    return not np.allclose(noise(answer, 0), noise(answer, 1))


exercise.rule("Once it is compiled, two different keys give the same noise.")(follows_the_key)


def repeats(answer):
    with jax.disable_jit():  # so that Python runs twice, even in an answer that is compiled
        first, second = (answer(jax.random.key(0), jnp.zeros(4), 1.0) for _ in range(2))
    return np.allclose(first, second)


exercise.rule("The same key gives other noise when the function is traced again.")(repeats)


def is_independent(answer):
    return len(np.unique(noise(answer, 0))) > 3000


exercise.rule("Items share their noise. Each needs a draw of its own.")(is_independent)


@exercise.rule("The noise should have mean 0, and standard deviation `scale`.")
def has_the_scale(answer):
    draws = {scale: noise(answer, 0, scale) / scale for scale in (0.5, 3.0)}
    return all(abs(z.mean()) < 0.08 and abs(z.std() - 1) < 0.08 for z in draws.values())


@exercise.rule("The noise is not normal: about 68% of it should lie within `scale` of 0.")
def is_normal(answer):
    return abs(np.mean(abs(noise(answer, 0)) < 3) - 0.683) < 0.04


@exercise.mistake(
    "NumPy randomness inside jit",
    "Your noise comes from a generator outside JAX. It runs once, while tracing, and every "
    "compiled call then repeats that draw. Draw from the key, with `jax.random`.",
    sign=lambda answer: not repeats(answer),
)
def with_numpy(key, x, scale):
    return x + scale * np.random.default_rng().normal(size=x.shape)


@exercise.mistake(
    "key ignored",
    "Every call gives the same noise, whatever its key. A fixed seed or a global key is a "
    "constant in the recording. Use the key that is passed in.",
    sign=lambda answer: noise(answer, 0).std() > 0 and not follows_the_key(answer),
)
def fixed_seed(key, x, scale):
    return reference(jax.random.key(0), x, scale)


shared = exercise.mistake(
    "one draw shared",
    "You draw fewer numbers than `x` has items, and broadcasting repeats them. Ask for the whole "
    "shape of `x`.",
    sign=lambda answer: follows_the_key(answer) and not is_independent(answer),
)
shared(lambda key, x, scale: x + scale * jax.random.normal(key))


@exercise.mistake("only the noise", "You return the noise, without the `x` that it is added to.")
def without_x(key, x, scale):
    return scale * jax.random.normal(key, x.shape)


@exercise.mistake("scale ignored", "Your noise has standard deviation 1, whatever `scale` is.")
def unscaled(key, x, scale):
    return x + jax.random.normal(key, x.shape)


@exercise.cases
def cases(rng):
    x = rng.normal(size=(60, 100))
    yield "a scale of 0, which should change nothing", (jax.random.key(0), x, np.float32(0))
    yield "a vector and a scale of 0", (jax.random.key(0), x[0, :4], np.float32(0))
