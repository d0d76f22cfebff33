"""Reads and compiles traces. A trace, or jaxpr, is JAX's record of what a function computes."""
