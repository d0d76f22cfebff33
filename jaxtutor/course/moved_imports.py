"""Keeps old handouts working when they import a module of jaxtutor that has moved since."""

import ast

# Each old module, and a public module that has the names which handouts took from the old one.
_NEW_MODULES = {
    "jaxtutor.training.text": "jaxtutor",  # for `TextData`, in lesson 17 as version 0.1.0 wrote it
}


def update_moved_imports(exercise_file: ast.Module) -> None:
    """Changes each `from old_module import ...` in a parsed file to name the new module."""
    for node in ast.walk(exercise_file):
        if isinstance(node, ast.ImportFrom) and node.module in _NEW_MODULES:
            node.module = _NEW_MODULES[node.module]
