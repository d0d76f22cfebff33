# %% [markdown]
"""
# 17 · Tokens and a bigram model

**A model works on numbers. How does text become numbers, and how well can you guess the next letter
by nothing but counting?**

You will build two tokenizers, cut a text into training examples, and make the simplest language
model there is. Its score is the mark that your transformer will have to beat.

You need indexing from [01 · Arrays](01-arrays.ipynb), [02 · Random keys](02-random-keys.ipynb),
layers from [13 · Models as pytrees](13-models-as-pytrees.ipynb), and cross-entropy from
[14 · Training with optax](14-optax.ipynb). Allow 55 minutes.
"""

# %%
from collections import Counter

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxtutor as jt
from jaxtutor import nn

jt.explain_errors()

# %% [markdown]
"""
## 1. Text as numbers

Our text is Python's language reference, which comes with Python. Its length, and so most of the
numbers below, vary a little with your version.
"""

# %%
data = jt.TextData.builtin()
text = data.tokenizer.decode(data.train)
print(f"{len(text):,} characters, starting:\n\n{text[:300]}")

# %% [markdown]
"""
A **tokenizer** cuts text into pieces called **tokens**, and gives each kind of piece a number, its
**id**. The list of all kinds is the **vocabulary**. To *encode* is to go from text to ids, and to
*decode* is to come back. The simplest choice is one token for each character.

Any numbering would do, as long as it never changes. **Predict:** these two vocabularies hold the
same letters. What happens if we encode with one, and decode with the other?
"""

# %%
monday, tuesday = ["d", "g", "o"], ["g", "d", "o"]
ids = [monday.index(letter) for letter in "dog"]
print(ids, "".join(tuesday[token] for token in ids))

# %% [markdown]
"""
No error, just another word. A model only ever learns about ids, so new numbers would turn all that
it knows into nonsense. That is easy to do by accident: `set(text)` gives the distinct characters,
but in an order that changes each time Python starts.
"""

# %% exercise="char_tokenizer"

# %%
if jt.passed("char_tokenizer"):
    encode, decode = char_tokenizer(text)
    print("yours:", encode("def f(x):"), repr(decode(encode("def f(x):"))))
    print("ours: ", jt.TextData.from_text(text).tokenizer.encode("def f(x):"))

# %% [markdown]
"""
## 2. Larger pieces

Characters make long sequences, and a model pays for every position. Whole words make short ones,
but the vocabulary is huge and still lacks tomorrow's words. **Byte pair encoding** (BPE) finds a
middle way from the text itself. It starts with the 256 possible bytes, which can spell anything,
and repeats two steps:

1. Find the pair of neighbouring tokens that occurs most often.
2. Give that pair a new id, and put it in the pair's place everywhere.

A `Counter` is a dict that counts, and zipping a sequence with its own tail gives the neighbours.
**Predict:** which pair wins in "banana"?
"""

# %%
word = "banana"
Counter(zip(word, word[1:], strict=False))

# %% [markdown]
"""
It is a tie, and ties are common. Two programs that break them differently learn different
vocabularies from one text, so we need a rule. Ours is that the smallest pair wins. Python compares
tuples by their first items and then by their second, so `(1, 9) < (2, 0)`.

Tokenizers run before the model does, on sequences whose length keeps changing. So the next two
exercises are plain Python, with no JAX.
"""

# %% exercise="commonest_pair"

# %% [markdown]
"""
Merging has a trap. "aaa" holds the pair "aa" twice, but the middle letter can go into only one new
token. We work from left to right, so the result is "aa" and then "a".
"""

# %% exercise="merge_pair"

# %% [markdown]
"""
That is all of BPE. Let's run your two functions 200 times. **Predict:** what will the first new
token be? The text is English, but it is laid out as a manual.
"""

# %%
if jt.passed("commonest_pair", "merge_pair"):
    ids, pieces, merges = list(text[:30_000].encode()), [chr(byte) for byte in range(256)], []
    for new_id in range(256, 456):
        pair = tuple(commonest_pair(ids))
        ids = list(merge_pair(ids, pair, new_id))
        merges.append((pair, new_id))
        pieces.append(pieces[pair[0]] + pieces[pair[1]])
    print("first:", pieces[256:266], "\nlast: ", pieces[-10:])
    print(f"30,000 bytes are now {len(ids):,} tokens")

    sentence = "the object is assigned to a giraffe"
    ids = list(sentence.encode())
    for pair, new_id in merges:  # to encode new text, replay the merges in order
        ids = list(merge_pair(ids, pair, new_id))
    print("yours:", "|".join(pieces[token] for token in ids))

    bpe = jt.TextData.from_text(text[:30_000], "bpe", vocab_size=456).tokenizer
    print("ours: ", "|".join(bpe.decode([token]) for token in bpe.encode(sentence)))

# %% [markdown]
"""
Two spaces, from all the indenting. Words that the text uses a lot end up in a piece or two, while
"giraffe" is spelled out, so nothing is ever unknown. Ours cuts in other places because it has one
more rule, from GPT-2: split the text into words first, each with the space before it, and never
merge across them. GPT-2's own tokenizer is this with 50,000 merges.

From here on we use characters, which keep our models small. `data.tokenizer` has 96 of them.

## 3. Examples for free

A **language model** predicts the next token from those before it. Nobody has to label anything,
since the text holds its own answers. Take a window of `context` tokens as the **inputs**. The
**targets** are the same window, moved along by one.

**Predict:** how many examples are there in one window of 8?
"""

# %%
window = "def f(x):"
inputs, targets = window[:-1], window[1:]
for position, target in enumerate(targets):
    print(f"{inputs[: position + 1]!r:>10} -> {target!r}")

# %% [markdown]
"""
Eight, one at each position, and they take nine tokens of text. A **batch** is several such windows
from random places.

A model could score well by learning its text by heart. To tell, we keep the last tenth **held
out**, for validation: it is only ever used to measure. Not one token of it may get into a training
batch, even as a target.

An array of indices picks many windows at once, and the result has the shape of the indices.
**Predict:** the last window here runs off the end. What does JAX do?
"""

# %%
ids = jnp.arange(10, 20)
ids[jnp.array([[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]])]

# %% [markdown]
"""
It repeats the last token, without a word. A model would learn from text that nobody wrote, so you
must work out the last safe start yourself. To draw starts, use
`jax.random.randint(key, shape, low, high)`, which may give `low` but never gives `high`.
"""

# %% exercise="training_batch"

# %% [markdown]
"""
`jt.TextData` does the same for `jt.train`. It keeps the two parts as `data.train` and
`data.validation`, and its batches hold each window whole, to be cut into inputs and targets later.
"""

# %%
train, validation = jnp.array(data.train), jnp.array(data.validation)
if jt.passed("training_batch"):
    everything = jnp.concatenate([train, validation])
    inputs, targets = training_batch(jax.random.key(0), everything, len(train), 3, 24)
    for one, other in zip(inputs, targets, strict=True):
        print(f"{data.tokenizer.decode(one)!r:32} {data.tokenizer.decode(other)!r}")

# %% [markdown]
"""
## 4. A model made by counting

A **bigram** is a pair of neighbouring tokens, and a bigram model predicts the next token from the
current one alone. Training it is just counting: `counts[a, b]` is how often `b` came after `a`.

**Predict:** which letter's row will have nearly all of its weight in one cell?
"""

# %%
vocab = data.vocab_size
counts = jnp.zeros((vocab, vocab)).at[train[:-1], train[1:]].add(1)  # repeated pairs add up

letters = " abcdefghijklmnopqrstuvwxyz"
chosen = jnp.array(data.tokenizer.encode(letters))
among_letters = counts[chosen][:, chosen]
plt.figure(figsize=(5.5, 5.5))
plt.imshow(among_letters / among_letters.sum(axis=1, keepdims=True), cmap="Blues")
plt.xticks(range(27), letters.replace(" ", "_"))
plt.yticks(range(27), letters.replace(" ", "_"))
plt.xlabel("next token (_ is a space)")
plt.ylabel("current token")
plt.show()

# %% [markdown]
r"""
"q", which is followed by "u". So is "j" by "e", since this text is forever saying "object". We
divided each **row** by its total, which makes it the probabilities of what comes next.

To score a model, ask what probability $p$ it gave to each token that really came. Its surprise is
$-\ln p$, and the **loss** is the mean surprise. This is the cross-entropy of lesson 14. With the
natural logarithm its unit is the **nat**. (With $\log_2$ it would be the bit.)

**Predict:** what is the surprise at a held-out pair that never occurred in training?
"""

# %%
unseen = counts[validation[:-1], validation[1:]] == 0
print(f"{unseen.sum()} of {len(unseen):,} held-out pairs were never seen in training")
print("the surprise at each:", -jnp.log(0.0))

# %% [markdown]
r"""
Infinite, and one is enough to make the mean infinite too. The old cure is **smoothing**: pretend
that you saw every pair once more than you did. For a text of $n$ tokens $t_1, \dots, t_n$:

$$P(b \mid a) = \frac{\text{counts}[a, b] + 1}{\sum_c (\text{counts}[a, c] + 1)} \qquad\qquad
\text{loss} = -\frac{1}{n - 1} \sum_{i=1}^{n-1} \ln P(t_{i+1} \mid t_i)$$
"""

# %% exercise="bigram_surprise"

# %% [markdown]
r"""
A loss is easier to feel as $e^\text{loss}$, the **perplexity**: the model is as unsure as if it
were choosing evenly among that many tokens. **Predict:** what is it for a table of no counts?
"""

# %%
if jt.passed("bigram_surprise"):
    for name, loss in {
        "no counts at all": bigram_surprise(jnp.zeros_like(counts), validation),
        "your bigram": bigram_surprise(counts, validation),
        "data.bigram_loss()": data.bigram_loss(),
    }.items():
        print(f"{name:19} loss {loss:.3f}   perplexity {jnp.exp(loss):.1f}")

# %% [markdown]
"""
All 96. Knowing one character cuts that to a dozen or so, and `data.bigram_loss()` is the very
number that you computed. It is a loss *per token*, so it can be compared only between models that
share a tokenizer.

A model that predicts can also write: draw a next token, make it the current one, and repeat.
`jax.random.categorical` draws from **logits**, which are log-probabilities give or take a constant,
so the logarithm of a row of counts will do.
"""


# %%
def write(table, length=240):
    """Samples from a (current, next) table of logits."""
    ids = data.tokenizer.encode("T")
    for key in jax.random.split(jax.random.key(0), length):
        ids.append(int(jax.random.categorical(key, table[ids[-1]])))
    return data.tokenizer.decode(ids)


print(write(jnp.log(counts + 1)))

# %% [markdown]
"""
You can almost say it aloud. Most pairs are plausible, and hardly any long word is, since the model
has forgotten a word's first letter by the time it writes the third.

## 5. The same, by gradient descent

Counting does not scale: ten characters of context would need $96^{10}$ rows. So neural models give
each token a short learned vector, its **embedding**, and compute the logits from that. Here is the
smallest such model. Its two parts are also the two ends of a transformer.

**Predict:** will it beat counting by much?
"""


# %%
class NeuralBigram(nn.Layer):
    embedding: jax.Array  # (vocab, width)
    unembed: nn.Linear  # width -> vocab

    def __call__(self, tokens):
        return self.unembed(self.embedding[tokens])


one_key, other_key = jax.random.split(jax.random.key(0))
fresh = NeuralBigram(jax.random.normal(one_key, (vocab, 32)), nn.Linear.init(32, vocab, other_key))
run = jt.train(fresh, data, steps=1000, batch=32, context=32, learning_rate=0.02, show=False)
print(f"learned {run.validation_loss:.2f}, counted {data.bigram_loss():.2f}")

# %% [markdown]
"""
No, they about tie. It too sees only the current token, so the best that it can do is to find the
same table. To do better, a model needs more context, and not more training.

Here it is in the explorer. Open the rows, and pick each array to see its values.
"""

# %%
print(*jt.select(run.model, "").parameters().paths, sep="\n")
view = jt.show(run.model, "the functio", tokenizer=data.tokenizer)
view

# %% exercise="sharpen_bigram"

# %% [markdown]
"""
**Predict:** does the sharpened model write tidier text? And is its loss lower?
"""

# %%
if jt.passed("sharpen_bigram"):
    for name, model in {"as trained": run.model, "sharpened": sharpen_bigram(run.model)}.items():
        print(f"--- {name}: loss {jt.evaluate(model, data, context=32):.2f}")
        print(write(model(jnp.arange(vocab)), length=160))

# %% [markdown]
"""
Tidier, with mostly common pairs and long runs of spaces, but its loss is *higher*. It is now too
sure of itself, and pays dearly whenever the text takes a less usual turn. The loss rewards honest
probabilities, and nice samples are another matter. You have just met **temperature**, which returns
in [21 · Sampling](21-sampling.ipynb).

## What you can do now

- Turn text into ids and back, by characters or by BPE, with the same ids every time.
- Cut a text into inputs and targets, without running off its end or into the held-out part.
- Build a bigram model, score it in nats, and sample from it.
- Judge a loss: `ln(vocab)` is a blind guess, and well below `data.bigram_loss()` a model is using
  more than one token.

To read next: [Neural Machine Translation of Rare Words with Subword
Units](https://arxiv.org/abs/1508.07909) (Sennrich and others, 2016), which brought BPE to language
models, and the chapter on n-gram models in
[Speech and Language Processing](https://web.stanford.edu/~jurafsky/slp3/) (Jurafsky and Martin).

Next is [18 · Attention](18-attention.ipynb), where a model learns to look further back.
"""

# %%
jt.progress()
