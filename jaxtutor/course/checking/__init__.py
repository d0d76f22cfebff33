"""Checks a learner's answer to an exercise.

A check never looks at an answer's code. It asks questions about what the answer does, such as "what
does it return for case 2?", and compares the outcomes with those of the reference answer.

- questions.py lists the questions, and outcomes.py has the replies.
- running.py replies to questions by running an answer. The grader does that in a worker process.
- answer_key.py has the outcomes of the reference and of the known mistakes.
- compare.py finds the difference between two results, and judging.py gives the verdict.
"""
