"""Walks, selects, edits and compares any pytree, and defines the base classes of our layers.

A pytree is a nest of containers, such as dicts, lists and layers, with arrays as its leaves.
"""
