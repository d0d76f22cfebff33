"""Generates text from a transformer, one token after another."""
