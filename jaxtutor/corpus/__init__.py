"""Runs a model over a whole corpus in bounded memory: activations, statistics, top examples."""
