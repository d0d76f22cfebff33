"""The code that runs only in the worker, which is the confined process that runs a notebook.

A learner's code runs in the same process, and can change anything here. So nothing here holds a
solution or decides a mark. Start reading at `main.serve`.
"""
