"""Writes a course for learners, for Gradescope or for nbgrader."""
