"""Lessons, exercises and progress. A learner needs only `jt.check`, `jt.hint` and `jt.progress`."""
