"""Runs a learner's answer, and compares what it does with the answer key."""
