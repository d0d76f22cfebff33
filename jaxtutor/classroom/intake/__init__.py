"""Reads a download: which files it holds, whose they are, and which lesson each answers."""
