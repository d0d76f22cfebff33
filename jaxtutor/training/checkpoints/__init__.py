"""Saves a training run as it goes, and resumes it later. The format is in docs/formats.md."""
