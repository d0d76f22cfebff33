"""Deals with the computer and with Jupyter. Nothing in this folder imports JAX."""
