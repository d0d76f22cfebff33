# %% [markdown]
"""
# 24 · Look inside

**Show GPT-2 a string of nonsense twice, and it predicts the second copy almost perfectly. Which of
its 144 heads do that, and how could you prove it?**

You will build tools that record what a model computes, read it as predictions, find the heads that
copy, and trace a fact from one position to another. You will test them on a tiny model whose
workings are known, and then turn them on GPT-2.

You need attention patterns from [18 · Attention](18-attention.ipynb), blocks from
[19 · Build a transformer](19-transformer.ipynb), and `jt.select` and ablation from
[23 · Model surgery](23-surgery.ipynb). Allow 60 minutes.
"""

# %%
import functools
import string

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxtutor as jt
from jaxtutor import effects as fx

jt.explain_errors()

# %% [markdown]
"""
## 1. A model with a known answer

You have read `harmonic`, and now you see `harm`. To guess the next letter, you find the earlier `m`
and copy what followed it. That rule is called **induction**, and it takes two heads:

1. A **previous-token head** looks one step back, and leaves a note at each position. At the `o`,
   the note says "before me came `m`".
2. In a later block, an **induction head** at the second `m` asks "who came after an `m`?". Its
   query matches that note, so it looks at the `o`, and copies it.

Parts that work together like this are a **circuit**. A new tool should first be tried where the
truth is known, so we write this circuit into a random model, with no training. Which two of the 16
heads get it is left to a seed, for you to find out.
"""

# %%
alphabet = jt.TextData.from_text(string.ascii_lowercase * 10).tokenizer
config = jt.TransformerConfig(vocab=26, context=32, layers=4, heads=4, width=128, hidden=16)
# Each of these matrices, (32, 128), picks out its own 32 features of a position's vector.
letter, place, note, _ = jnp.eye(128).reshape(4, 32, 128)


def plant(model, number, query, key, value, out):
    """Overwrites the weights of one head. Heads are numbered through the blocks, from 0 to 15."""
    block, head = divmod(int(number), 4)
    reads = jt.select(model, f"blocks.{block}.attention.qkv.weight")
    model = reads.apply(lambda w: w.at[:, head].set(jnp.stack([query, key, value])))
    writes = jt.select(model, f"blocks.{block}.attention.out.weight")
    return writes.apply(lambda w: w.at[:, head].set(out.T))


tiny = jt.Transformer.init(config, jax.random.key(0))
tiny = jt.select(tiny, "blocks.*.attention.qkv.weight").apply(lambda w: w.at[:2].multiply(5))
tiny = jt.select(tiny, "embedding").set(letter[:26])
tiny = jt.select(tiny, "embed.position_table").set(place)

first, second = sorted(np.random.RandomState(55).permutation(16)[:2])
next_place = jnp.roll(place, 1, axis=0)  # reads position j as j + 1
tiny = plant(tiny, first, query=2 * place, key=next_place, value=letter, out=note / 8)
real_note = note - place[0]  # discounts the note at position 0, which has nothing before it
tiny = plant(tiny, second, query=2 * letter, key=real_note, value=letter, out=letter)

# %% [markdown]
"""
**Predict:** the model reads `harmonicharmonic`. At which letter does it start to guess right?
"""

# %%
text = "harmonic" * 2
tokens = jnp.array(alphabet.encode(text))
print("reads:    ", text)
print("should say", text[1:])
print("says:     ", alphabet.decode(tiny(tokens).argmax(axis=-1)))

# %% [markdown]
"""
At the second `h`, the first letter that it has seen before. Up to there it has nothing to copy, and
only echoes what it has read.

## 2. Record the stream

Each block adds its work to one running total, the **residual stream**, of shape `(seq, width)`.
All that a block tells a later block goes through it. A value that a model computes on its way, as
opposed to a weight, is an **activation**.

To get at the stream, we take the model apart. Our blocks don't hold the causal mask: they ask the
Transformer around them for it. `fx.Provide` answers in its place, so that a block can run alone.
"""


# %%
@jax.jit
def run_block(block, x):
    return fx.Provide(block, {"mask": jnp.tri(len(x), dtype=bool)})(x)


def blocks_of(model):
    """Each block, as a plain function from the stream to the stream."""
    return [functools.partial(run_block, block) for block in model.blocks]


def embedded(model, tokens):
    """The stream as it enters the first block."""
    return model.embedding[tokens] + model.embed.position_table[: len(tokens)]


blocks_of(tiny)[0](embedded(tiny, tokens)).shape

# %% exercise="record_stream"

# %% [markdown]
"""
`jt.capture(model, where)` does this for any layer, with no taking apart. It gives a model that also
returns `{path: activation}`. Here is the stream halfway through the model. **Predict:** the first
two bands are the letter and its position. What will the third band, the notes, look like?
"""

# %%
_, seen = jt.capture(tiny, "blocks.*")(tokens)

plt.figure(figsize=(9, 2.8))
plt.imshow(seen["blocks.1"], cmap="Blues", vmin=0, vmax=1, aspect="auto")
plt.vlines([31.5, 63.5, 95.5], -0.5, 15.5, color="grey")
plt.xticks([16, 48, 80, 112], ["letter", "place", "note", "unused"])
plt.yticks(range(16), list(text))
plt.show()

if jt.passed("record_stream"):
    streams = record_stream(blocks_of(tiny), embedded(tiny, tokens))
    gap = abs(streams[1:] - jnp.stack([*seen.values()])).max()
    print(f"largest difference between yours and ours: {gap:.4f}")

# %% [markdown]
r"""
It is the first band, moved down by one row: the previous-token head has already done its work. Draw
`seen["blocks.3"]` instead to see what the induction head then writes among the letters.

## 3. The logit lens

We can read that picture because we chose what each feature means. In a trained model nobody did.
But one reader of the stream is always at hand: the model's own ending, which applies a last norm
and scores the result against each row of the embedding table $E$.

$$\text{logits} = \operatorname{norm}(x)\, E^\top$$

The **logit lens** applies that ending early, to the stream after each block. It asks what the model
would say if it had to stop here. The norm matters: the table was trained to read normalised
vectors, and the raw stream has another size at every depth.
"""

# %% exercise="lens_logits"

# %% [markdown]
"""
**Predict:** will the right answers creep in over four blocks, or arrive all at once?
"""

# %%
ours = jt.logit_lens(tiny, tokens)
for path, logits in ours.items():
    print(f"{path:9}", alphabet.decode(logits.argmax(axis=-1)))

if jt.passed("record_stream", "lens_logits"):
    streams = record_stream(blocks_of(tiny), embedded(tiny, tokens))
    gap = abs(lens_logits(streams, tiny.norm, tiny.embedding) - jnp.stack([*ours.values()])).max()
    print(f"largest difference between yours and ours: {gap:.4f}")

# %% [markdown]
"""
All at once, in block 2. Until then the lens only echoes the input, since a letter's vector matches
its own row of the table best. Notice also what the lens misses. An earlier block wrote the notes,
without which nothing works, and left no trace here: the lens sees only what the ending can read.

## 4. Find the induction head

So one head of block 2 should be looking from each letter of the second copy to the letter *after*
its twin in the first. **Predict:** what does that draw in an attention pattern?
"""

# %%
_, seen = jt.capture(tiny, "blocks.*.attention.pattern")(tokens)
patterns = jnp.stack([*seen.values()])  # [block, head, query, key]

_, axes = plt.subplots(1, 4, figsize=(12, 3.2))
for head, ax in enumerate(axes):
    ax.imshow(patterns[2, head], cmap="Blues", vmin=0, vmax=1)
    ax.set(title=f"block 2, head {head}", xlabel="key")
    ax.set_xticks(range(16), list(text))
    ax.set_yticks(range(16), list(text))
axes[0].set_ylabel("query")
plt.show()

# %% [markdown]
"""
A stripe, parallel to the diagonal. The text repeats with a **period** of 8. The query at position
11, the second `m`, has its twin at position 3, and looks at position 4.

Nobody wants to inspect 144 such pictures. A head's **induction score** is its mean weight on that
stripe: 1 for a perfect induction head, and far less for most others. To read cells along a line,
index with one array of rows and one of columns, which are taken in pairs:
"""

# %%
grid = jnp.arange(16).reshape(4, 4)
print(grid)
print("cells (1, 0), (2, 1) and (3, 2):", grid[jnp.array([1, 2, 3]), jnp.array([0, 1, 2])])

# %% exercise="induction_score"

# %%
if jt.passed("induction_score"):
    for block, pattern in enumerate(patterns):
        print(f"block {block}:", *(f"{score:.2f}" for score in induction_score(pattern, 8)))

# %% [markdown]
"""
## 5. Looking is not proof

A pattern shows where a head looks, not whether the model uses what it finds. For that we must
intervene: ablate the head, and measure the loss on the second copy. And since breaking *anything*
might hurt, we need a **control**: the same damage, done to other heads.

**Predict:** how many of the 16 heads will be missed?
"""


# %%
def repeat_loss(model, tokens):
    """The mean loss of the guesses that are made in the second half of a repeated text."""
    losses = optax.softmax_cross_entropy_with_integer_labels(model(tokens)[:-1], tokens[1:])
    return float(losses[len(tokens) // 2 :].mean())


damage = {
    (block, head): repeat_loss(jt.ablate_heads(tiny, [(block, head)]), tokens)
    for block in range(4)
    for head in range(4)
}
print(f"all heads on:   {repeat_loss(tiny, tokens):.1f}")
print(f"head 2.1 off:   {damage.pop((2, 1)):.1f}")
print("each other off:", *(f"{loss:.1f}" for loss in sorted(damage.values())))

# %% [markdown]
"""
Two: the induction head (2.1 means block 2, head 1), and one more. That is its partner, which
neither the lens nor the score showed. Find it in the explorer. Open the **Run** tab and then
**Attention**, where each thumbnail is a head. Click one to enlarge it.
"""

# %%
view = jt.show(tiny, text, tokenizer=alphabet)
view

# %% [markdown]
"""
If you have no live explorer, this prints how many steps back each head looks, on average.
"""

# %%
steps_back = np.arange(16)[:, None] - np.arange(16)
for path, pattern in seen.items():
    means = (np.array(pattern) * steps_back).sum(axis=-1).mean(axis=-1)
    print(path, *(f"head {head}: {mean:.1f}" for head, mean in enumerate(means)), sep="   ")

# %% exercise="cut_circuit"

# %% [markdown]
"""
With your edit in place, look at head 2.1 under **Attention** again. Its weights are untouched, yet
its stripe is gone: there are no notes left for its queries to match.

## 6. Activation patching

Ablation says that a part matters. **Patching** says what it carries, and where. Take two prompts
that differ in one fact, and so in their answers:

| run | prompt | answer |
|---|---|---|
| **clean** | `harmonicharm` | `o` |
| **corrupt** | `harmenicharm` | `e` |

Now run the corrupt prompt, but at one depth and one position, swap in the vector from the clean
run. If the answer turns back to `o`, that vector carried the fact.
"""

# %% exercise="patched_stream"

# %% [markdown]
r"""
We measure the **logit difference** $d$ at the last position: the clean answer's logit, less the
corrupt answer's. Rescaled, it is 0 for a patch that does nothing, and 1 for one that does it all:

$$\text{restored} = \frac{d_\text{patched} - d_\text{corrupt}}{d_\text{clean} - d_\text{corrupt}}$$

The next cell tries every depth and position, with your functions. It starts where the prompts
differ, since the causal mask makes the two runs equal before that.

**Predict:** the fact starts at the first `o`, and must end at the last `m`. Does it pass through
the letters between them?
"""


# %%
def plot_patching(model, tokenizer, prompts, answers):
    """Draws how much each patch restores. `prompts` and `answers` are (clean, corrupt)."""
    blocks = blocks_of(model)
    ids = [jnp.array(tokenizer.encode(prompt)) for prompt in prompts]
    clean, corrupt = (record_stream(blocks, embedded(model, row)) for row in ids)
    rows = model.embedding[jnp.array([tokenizer.encode(answer)[0] for answer in answers])]

    def difference(stream):
        logits = lens_logits(stream[None], model.norm, rows)[0, -1]  # of the two answers alone
        return float(logits[0] - logits[1])

    positions = range(int((ids[0] != ids[1]).argmax()), len(ids[0]))
    patched = [
        [difference(patched_stream(blocks, clean, corrupt, depth, at)) for at in positions]
        for depth in range(len(clean))
    ]
    low, high = difference(corrupt[-1]), difference(clean[-1])
    print(f"logit difference: clean {high:.1f}, corrupt {low:.1f}")

    plt.figure(figsize=(6, 1.5 + len(clean) / 5))
    plt.imshow((np.array(patched) - low) / (high - low), "RdBu", vmin=-1, vmax=1, aspect="auto")
    plt.colorbar(label="restored")
    plt.xticks(range(len(positions)), [tokenizer.decode(ids[0][at]) for at in positions])
    plt.yticks(range(len(clean)), ["embed", *(f"after block {i}" for i in range(len(blocks)))])
    plt.show()


if jt.passed("record_stream", "lens_logits", "patched_stream"):
    plot_patching(tiny, alphabet, ["harmonicharm", "harmenicharm"], ["o", "e"])

# %% [markdown]
"""
No. It stays at the `o`, and then block 2 moves it to the end in one jump. Only attention can move a
fact sideways, so a jump tells you where to look for heads. `jt.patch` makes the same swap at any
path, and returns a model:
"""

# %%
clean_ids, corrupt_ids = (
    jnp.array(alphabet.encode(text)) for text in ["harmonicharm", "harmenicharm"]
)
_, donor = jt.capture(tiny, "blocks.1")(clean_ids)
logits = jt.patch(tiny, donor, positions=4)(corrupt_ids)
print("patched after block 1, it says:", alphabet.decode(logits[-1].argmax()))

if jt.passed("record_stream", "lens_logits", "patched_stream"):
    runs = [
        record_stream(blocks_of(tiny), embedded(tiny, tokens))
        for tokens in (clean_ids, corrupt_ids)
    ]
    yours = lens_logits(patched_stream(blocks_of(tiny), *runs, 2, 4)[None], tiny.norm, letter[:26])
    print(f"largest difference between yours and ours: {abs(yours[0] - logits).max():.4f}")

# %% [markdown]
"""
## 7. The real thing

Your tools found the truth where we knew it. Nobody planted anything in GPT-2: whatever is there,
training put there. **The next cell downloads 550 MB**, unless an earlier lesson already has.
Nothing from here on is graded.
"""

# %%
try:
    gpt2, tokenizer = jt.load_pretrained("openai-community/gpt2")
except ConnectionError:
    gpt2 = None
    print("GPT-2 could not be downloaded. Come back to this part when you are online.")

# %% [markdown]
"""
We give it 30 random tokens, twice. No knowledge of English can help with those, so all that it gets
right, it must have copied. **Predict:** will it have one induction head, or several?
"""

# %%
nonsense = jnp.tile(np.random.RandomState(0).randint(1000, 20000, size=30), 2)

if gpt2 is not None and jt.passed("induction_score"):
    print(repr(tokenizer.decode(nonsense[:8])), "...")
    _, seen = jt.capture(gpt2, "blocks.*.attention.pattern")(nonsense)
    scores = np.array([induction_score(pattern, 30) for pattern in seen.values()])
    ranked = sorted(np.ndindex(12, 12), key=lambda at: -scores[at])
    print(*(f"{block}.{head}: {scores[block, head]:.2f}" for block, head in ranked[:6]), sep="   ")

    plt.figure(figsize=(4.5, 3.5))
    plt.imshow(scores, cmap="Blues", vmin=0, vmax=1)
    plt.colorbar(label="induction score")
    plt.xlabel("head")
    plt.ylabel("block")
    plt.show()

# %% [markdown]
"""
Five stand out: 5.1, 5.5, 6.9, 7.2 and 7.10. Fainter ones follow in later blocks. There are none at
the start, since an induction head has to wait for its notes.

Now the proof. We ablate the best few. As a control we ablate just as many other heads, drawn at
random from the same blocks. **Predict:** is losing the best head enough to stop the copying?
"""

# %%
if gpt2 is not None and jt.passed("induction_score"):
    rng = np.random.RandomState(0)
    print(f"all heads on: {repeat_loss(gpt2, nonsense):.2f}")
    for count in [1, 5, 10]:
        best = ranked[:count]
        others = [at for at in ranked[count:] if at[0] in {block for block, _ in best}]
        controls = [rng.permutation(others)[:count] for _ in range(3)]
        losses = [
            repeat_loss(jt.ablate_heads(gpt2, heads), nonsense) for heads in [best, *controls]
        ]
        print(f"best {count:2} off:  {losses[0]:.2f}   controls:", np.round(losses[1:], 2))

# %% [markdown]
"""
Far from it: the others cover for it. But without all five the loss leaps from under 0.5 to about 5,
and without ten to about 8, where a blind guess scores 10.8. No control comes close. Trained models
often do one job in several places, so a harmless ablation does not show that a head is idle.

### Who gets the drink?

Here copying is not enough. Both names have appeared, and the right one is the one that has *not*
been repeated. First your lens, at the last position. **Predict:** how early does "Mary" show?
"""

# %%
prompts = [
    "When Mary and John went to the store, John gave a drink to",
    "When Mary and John went to the store, Mary gave a drink to",
]
if gpt2 is not None and jt.passed("record_stream", "lens_logits"):
    mary, john = tokenizer.encode(" Mary John")
    ids = jnp.array(tokenizer.encode(prompts[0]))
    streams = record_stream(blocks_of(gpt2), embedded(gpt2, ids))
    chances = jax.nn.softmax(lens_logits(streams[1:, -1:], gpt2.norm, gpt2.embedding))
    for block, row in enumerate(np.array(chances)[:, 0]):
        guess = repr(tokenizer.decode(row.argmax()))
        print(f"after block {block:2}: {guess:13} Mary {row[mary]:4.0%}   John {row[john]:4.0%}")

# %% [markdown]
"""
Not until block 9, and block 10 makes her the favourite. (Not every model gets there. The six-block
distilgpt2 says "the", and ranks John above Mary.)

The second prompt has Mary give the drink, so its answer is "John". **Predict:** where does the fact
of who is giving jump to the end: in the block where the lens first saw "Mary", or before it?
"""

# %%
if gpt2 is not None and jt.passed("record_stream", "lens_logits", "patched_stream"):
    plot_patching(gpt2, tokenizer, prompts, [" Mary", " John"])

# %% [markdown]
"""
Before it. The fact waits at the giver's name, and crosses to the last word in blocks 7 and 8, while
the lens still shows no name at all. As with the notes in the tiny model, one step prepares what the
next one uses. Wang and others, below, traced it to single heads: some in blocks 7 and 8 signal
which name to avoid, and then some in blocks 9 and 10 copy the other. The [tour](00-tour.ipynb) had
you switch off three of those copiers.

## What you can do now

| to learn | use | ours | but remember |
|---|---|---|---|
| what a model computed | a recording | `jt.capture` | features come with no labels |
| when an answer appears | the logit lens | `jt.logit_lens` | it sees only what the ending reads |
| where heads look | a score on their patterns | `jt.show` | looking is not using |
| what is needed | ablation, with a control | `jt.ablate_heads` | others may cover for it |
| where a fact travels | patching | `jt.patch` | it shows only what the prompts vary |

To read next: [A Mathematical Framework for Transformer
Circuits](https://transformer-circuits.pub/2021/framework/index.html) (Elhage and others, 2021),
[In-context Learning and Induction Heads](https://arxiv.org/abs/2209.11895) (Olsson and others,
2022), [Interpretability in the Wild](https://arxiv.org/abs/2211.00593) (Wang and others, 2022),
which works out the circuit behind the drink, and
[How to use and interpret activation patching](https://arxiv.org/abs/2404.15255) (Heimersheim and
Nanda, 2024). The logit lens comes from [a post by
nostalgebraist](https://www.lesswrong.com/posts/AcKRB8wDpdaN6v6ru/interpreting-gpt-the-logit-lens).

You began with an array, and you can now build a transformer, train it, change it and find out how
it works. For a project of your own, write a score for previous-token heads, find GPT-2's, ablate
them, and see what becomes of its induction scores.

Next: [25 · Sharding](25-sharding.ipynb), where one model trains on many devices.
"""

# %%
jt.progress()
