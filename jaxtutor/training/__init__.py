"""The trainer behind `jt.train` and `jt.evaluate`.

To see how training works, read these four files in order:

- train.py turns the arguments of `jt.train` into a step and a loop.
- objective.py calls the loss function.
- step.py computes the gradient of the loss, and updates the weights.
- loop.py repeats the step. Between steps it evaluates, saves and reports.
"""
