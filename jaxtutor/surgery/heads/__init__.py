"""Reads what attention heads do from their weights: QK and OV matrices, and composition."""
