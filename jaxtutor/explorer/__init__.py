"""The kernel's side of the explorer. Public names are on `jaxtutor`."""
