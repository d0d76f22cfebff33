"""Traces a user's loss function before the first step, to refuse one that would train wrongly."""
