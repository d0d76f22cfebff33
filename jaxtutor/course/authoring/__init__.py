"""Helps a lesson's author to start a lesson, build its notebook and verify it."""
