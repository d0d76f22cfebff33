"""Grades a class, from the files that students handed in to their grades and feedback.

`intake` lists the files of a download, and decides which student each belongs to. `runner` grades
one notebook in a sandbox, and `batch.py` runs it on many. `gradebook` stores the marks and writes
the grades. `exports` writes a course for learners or for another grader. Both `runner` and
`exports` use `source_analysis` to keep the solutions out of the code that they share.

An LMS is a learning management system, such as Canvas, Moodle or Blackboard.
"""
