"""Stores a class's files, marks and edits in one ledger, and writes the grades from it.

The ledger is the folder `ledger/` inside a grading folder. It records three things:

- every version of every file that a student handed in
- the marks that the grader gave to each notebook
- every cell that the instructor edited in grades.csv

Everything else in a grading folder is derived from the ledger, and is written again by each run:
grades.csv, the filled roster, the feedback pages, the class report and `results/`. That is why
downloads can be graded in any order, and why a regrade never loses an edit.

One run goes through these modules, in this order:

1. `ledger.py` stores the new files. `records.py` defines what a ledger holds.
2. `submissions.py` groups the files by student and lesson, and picks the notebook that counts.
   `classroom/batch.py` then grades the notebooks that have no up-to-date marks.
3. `finding_edits.py` compares grades.csv with the rows that were written to it. Each difference is
   an edit by the instructor, which `recording_edits.py` adds to the ledger.
4. `table.py` builds the rows from the marks, and `applying_edits.py` puts the edits on them.
5. `outputs.py` writes those rows into all the derived files.

Three words are used throughout. An *override* is a score that the instructor typed over the
grader's. It becomes *doubtful* if the notebook or the weights change afterwards. A *roster* is the
table of students that an LMS exports, and accepts again with the grades filled in.
"""
