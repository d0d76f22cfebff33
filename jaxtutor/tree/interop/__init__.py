"""Holds all that jaxtutor knows about Flax, Equinox, Haiku, Penzai, PyTorch and treescope.

Only treescope is a dependency. The others are looked up in `sys.modules` and never imported: if
the user holds one of a library's objects, that library is already loaded.
"""
