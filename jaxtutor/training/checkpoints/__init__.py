"""Saves a training run as it goes, and resumes it later."""
