"""Holds what all of jaxtutor's HTML shares: the colours and the template engine."""
