"""Holds all that jaxtutor knows about the types of other libraries."""
