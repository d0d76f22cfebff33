"""Writes a course in another form: as a handout for learners, or for Gradescope or nbgrader."""
