"""Reads and compiles JAX's traces. A trace is JAX's record of what a function computes."""
