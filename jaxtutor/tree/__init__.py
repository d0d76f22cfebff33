"""Any pytree: walking it, naming its nodes, and editing it. Public names are on `jaxtutor`."""
