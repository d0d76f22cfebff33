"""Text data and the trainer. Public names are on `jaxtutor`."""
