"""Grades a class, from the files that students handed in to their grades and feedback.

`intake` lists the files of a download, and decides which student each belongs to. `runner` grades
one notebook in a sandbox, and `batch.py` runs it on many. `gradebook` stores the marks and writes
the grades. `exports` writes a course for learners or for another grader.

An LMS is a learning management system, such as Canvas, Moodle or Blackboard.
"""
