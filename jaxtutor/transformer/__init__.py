"""Defines the transformer: its configuration, its blocks and the whole model."""
