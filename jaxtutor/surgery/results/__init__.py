"""Keeps track of what the numbers in a sweep, an attribution or a lens stand for."""
