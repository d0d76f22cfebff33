"""The runs behind `jt.sweep` and `jt.path_patch`.

Each tool has two ways, which give the same numbers. The general way calls the whole model once for
each patch. The fast way runs a plain transformer block by block, and leaves out all the work that a
patch can't change.

| file | job |
|---|---|
| `plain_transformer.py` | decides whether the fast way may be taken |
| `block_calls.py` | runs one block on only some of the tokens |
| `block_runner.py` | keeps the unpatched run, and finishes patched runs from it |
| `switched_patch.py`, `sweep_ways.py` | the patches of `jt.sweep`, and its two ways |
| `path_plan.py`, `path_ways.py` | the senders and receivers of `jt.path_patch`, and its two ways |
| `progress.py` | the loop over all patches, with its progress bar |
"""
