"""Tells a lesson whether an optional library, such as PyTorch, can be imported."""

import importlib


def installed(*libraries: str) -> bool:
    """Returns whether all of these libraries can be imported.

    A lesson's cell calls this before it compares the learner's answer with another library.

    Args:
        *libraries: The names that the libraries are imported by, such as "torch".

    Returns:
        True if every import works. Otherwise it prints an install command, and returns False.

    >>> jt.installed("numpy", "abacus")
    This comparison is skipped. To run it, install what it needs: %pip install abacus
    False
    """
    to_install = []
    needs_upgrade = False
    for name in libraries:
        try:
            importlib.import_module(name)
        except Exception as error:  # a library that is too old for this JAX can fail in any way
            to_install.append(name)
            is_absent = isinstance(error, ModuleNotFoundError) and error.name == name
            if not is_absent:
                print(f"{name} is installed, but fails to load: {type(error).__name__}: {error}")
                needs_upgrade = True
    if not to_install:
        return True

    command = "%pip install --upgrade" if needs_upgrade else "%pip install"
    names = " ".join(dict.fromkeys(to_install))
    print(f"This comparison is skipped. To run it, install what it needs: {command} {names}")
    return False
