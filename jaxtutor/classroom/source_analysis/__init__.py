"""Analyses Python source without running it, to find which statements depend on which.

The grader uses this to skip the lesson's demonstrations that a learner's code does not need. The
grader and the handout also use it to copy an exercise's checks without the exercise's solutions.
"""
