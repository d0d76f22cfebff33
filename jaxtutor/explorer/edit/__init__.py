"""Edits the tree, keeps the history of the edits, and writes them as Python code."""
