"""Grades one notebook: runs it in a confined process, and judges the answers that it produces.

Three processes take part.

- The **grader** is the process of `jaxtutor grade`. It holds the solutions and the hidden checks.
  It never runs a learner's code.
- The **worker** runs one notebook in a sandbox. It holds only the visible checks and the inputs of
  the cases. The grader does not trust it. Its code is in `worker/`.
- The **fork server** exists only on Linux. It imports JAX once, and copies itself to make each
  worker. On other systems, each worker is a new Python process.

A notebook is graded in these stages.

1. The grader loads the lesson's exercises, and writes a copy of them without secrets (`checks`).
2. The grader starts a worker (`processes`), and sends it the notebook's cells. The worker enters
   its sandbox (`sandbox`).
3. The worker runs the notebook one statement at a time, and announces each statement. So the grader
   always knows what is running (`run_tracker`), and can enforce the limits (`monitor`).
4. When the notebook calls `jt.check`, the worker announces an *attempt*, and waits. The grader asks
   questions about the answer, such as "what does it return for case 2?". The worker runs the answer
   and replies, and the grader compares each reply with the reference's result (`attempts`).
5. The grader tells the worker whether the visible checks passed, and the notebook goes on. At the
   notebook's end, the worker also offers the learner's last definitions as attempts.
6. If a statement or an attempt hangs or crashes, the grader kills the worker. It then runs the
   notebook again in a new worker, and leaves that statement or attempt out (`grading`).

The answer itself never leaves the worker, and a solution never enters it. There is one exception:
a secret rule that can't be tested from the grader (see `answer_proxy`) gets an *unsealed run*. That
is one more run of the notebook, in a worker that may read the whole lesson. Only the rule's verdict
is kept from it.

`pipe_messages` defines every message between the grader and a worker.
"""
