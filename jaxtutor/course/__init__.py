"""The course: its lessons, the checks of their exercises, and a learner's progress.

Start with exercise.py, which is what a lesson's author writes, and learner.py, which has the
functions that a learner calls.
"""
