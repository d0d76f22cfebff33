"""Generates text from a model, one token after another.

Start at generate.py. It hands a `jt.Transformer` to continuation.py, and any other model to
plain_loop.py. The files of this folder use these words:

- A KV cache keeps the keys and values of earlier tokens, so that each step reads one new token.
- A slot is the room for one token in that cache.
- To rerun is to do without the cache, and to call the model on the whole text for each new token.
- Filler is the tokens that we add after a text, so that texts of different lengths have one shape
  and share compiled code. Padding is different: the user adds it, before the text.
- A length-sensitive layer is one that gives another result if it sees only one token, or if it
  sees filler. A model with such a layer must be rerun.
"""
