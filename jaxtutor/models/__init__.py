"""The transformer, and what can be done with one. Public names are on `jaxtutor`."""
