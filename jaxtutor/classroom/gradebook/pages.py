"""The feedback page for each learner, and the class report. All that they show is escaped."""

import collections
import re
import statistics
from collections.abc import Iterable, Iterator
from html import escape
from urllib.parse import quote

from jaxtutor.classroom.gradebook.rows import Row, Status, number_text, tally
from jaxtutor.classroom.marks import Mark, State
from jaxtutor.course.catalog import Course

REPORT = "report.html"

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --good: #12966b; --bad: #e0443a; --bar: #2b87c8 }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 54rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem } h1, h2, td:last-child, p { overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0 }
th { white-space: nowrap } tr { border-bottom: 1px solid var(--line) }
small { opacity: .75 } code { background: #8882; padding: 0 .2em }
.mark { border-left: 4px solid var(--bad); padding: .2rem .8rem; margin: .8rem 0 }
.mark p { margin: .2rem 0; white-space: pre-wrap }
.passed { border-color: var(--good) } .unanswered, .error { border-color: #888 }
.bar { display: inline-block; width: 12rem; height: .8rem; margin-right: .6rem; background: #8882 }
.bar i { display: block; height: 100%; background: var(--bar) }
"""
_STOPS = {
    State.UNANSWERED: "not answered",
    State.TIMEOUT: "ran out of time",
    State.MEMORY: "ran out of memory",
    State.CRASHED: "crashed",
    State.OUTPUT: "too much output",
    State.FLAGGED: "tried to load the solution",
    State.WRONG: "wrong in another way",
}
_SIGNS = {State.PASSED: "✓", State.UNANSWERED: "○", State.ERROR: "?"}
_DISAGREEMENT = (
    "Your saved notebook shows a pass. The grader runs its cells as they were saved, from top to "
    "bottom, and may have further checks."
)


def _page(title: str, body: Iterable[str]) -> bytes:
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>"
    )
    return "\n".join([head, *body, "</html>"]).encode(errors="replace")


def _prose(text: str) -> str:
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def _table(titles: list[str], rows: Iterable[list[str]]) -> str:
    head = "".join(f"<th>{title}</th>" for title in titles)
    body = "".join(f"<tr>{''.join(f'<td>{it}</td>' for it in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"


def _bar(share: float, label: str) -> str:
    return f'<span class="bar"><i style="width:{share:.0%}"></i></span>{label}'


def _feedback(rows: list[Row], titles: dict[str, str]) -> Iterator[str]:
    for row in rows:
        out_of = "" if row.max_score is None else f" of {number_text(row.max_score)}"
        verdict = f"{row.score_text}{out_of}" if row.score_text else f"no score ({row.status})"
        title = titles.get(row.lesson) or row.lesson or row.path
        yield f"<h2>{escape(title)}: {escape(verdict)}</h2>"
        lateness = ", handed in late" if row.is_late else ""
        yield f"<p><small>{escape(row.path)}{lateness}</small></p>"
        if row.override:
            yield "<p>Your instructor set this score.</p>"
        if not row.marks and not row.override:
            yield f"<p>{escape(' '.join(row.notes))}</p>"
        for sentence in row.grading.marking.left_out if row.grading else ():
            yield f"<p>{_prose(sentence)}</p>"
        for mark in row.marks:
            yield _mark(mark, row)


def _mark(mark: Mark, row: Row) -> str:
    points = f"{number_text(row.points(mark))} of {number_text(row.weights.get(mark.id, 0))}"
    message = mark.message
    if mark.state is State.ERROR:  # its message is for the instructor, and may quote a secret
        points, message = "not graded, through a fault of the grader", ""
    if mark.id in row.disagreements:
        message += f"\n{_DISAGREEMENT}"
    heading = f"<b>{_SIGNS.get(mark.state, '✗')} {escape(mark.id)}</b>: {points}"
    return f'<div class="mark {mark.state}">{heading}<p>{_prose(message)}</p></div>'


def _distribution(scores: list[float], most: float) -> str:
    counts = collections.Counter(scores)
    if len(counts) > 12:  # then in tenths of full marks
        tenths = collections.Counter(min(9, max(0, int(10 * it / most))) for it in scores)
        rows = {f"{10 * at} to {10 * at + 10}%": tenths[at] for at in range(10)}
    else:
        whole = range(int(most) + 1) if most <= 12 else ()
        rows = {number_text(score): counts[score] for score in sorted({*counts, *whole})}
    tallest = max(rows.values())
    return _table(
        ["Score", "Students"], ([it, _bar(n / tallest, str(n))] for it, n in rows.items())
    )


def _lesson_report(title: str, rows: list[Row]) -> Iterator[str]:
    scored = [row for row in rows if row.score is not None]
    if not scored:
        return
    maxima = collections.Counter(row.auto_max_score or row.max_score or 1 for row in scored)
    most = max(maxima, key=maxima.__getitem__)
    # A score that was typed under other weights keeps its share, as it does in the roster.
    scores = [round((row.score or 0) * most / (row.max_score or most), 4) for row in scored]
    mean, median = statistics.mean(scores), statistics.median(scores)
    yield f"<h2>{escape(title)}</h2>"
    averages = f"the mean is {mean:.2f} and the median {median:g}"
    yield f"<p>{len(scores)} scored. Out of {most:g} points, {averages}.</p>"
    yield _distribution(scores, most)

    marks: dict[str, list[Mark]] = collections.defaultdict(list)
    for row in rows:
        for mark in row.marks if row.auto_score is not None else ():
            marks[mark.id].append(mark)
    titles = ["Exercise", "Passed", "Besides the mistakes below"]
    yield "<h3>Pass rates</h3>" + _table(titles, map(_pass_rate, marks, marks.values()))

    named = [mark for own in marks.values() for mark in own if mark.mistake]
    counts = collections.Counter((mark.id, mark.mistake or "") for mark in named)
    why = {(mark.id, mark.mistake): mark.explanation for mark in named}
    mistakes = [
        [
            str(count),
            f"<code>{escape(exercise)}</code>",
            f"<b>{escape(name)}</b><br><small>{_prose(why[exercise, name])}</small>",
        ]
        for (exercise, name), count in counts.most_common()
    ]
    yield "<h3>What to teach again</h3>"
    titles = ["Students", "Exercise", "Mistake"]
    yield _table(titles, mistakes) if mistakes else "<p>No named mistakes.</p>"


def _pass_rate(exercise: str, marks: list[Mark]) -> list[str]:
    share = sum(mark.state is State.PASSED for mark in marks) / len(marks)
    rest = collections.Counter(
        _STOPS[mark.state] for mark in marks if mark.state in _STOPS and not mark.mistake
    )
    others = "; ".join(f"{count} {words}" for words, count in rest.most_common())
    return [
        f"<code>{escape(exercise)}</code>",
        _bar(share, f"{share:.0%}"),
        f"<small>{others}</small>",
    ]


def _rows_of_note(heading: str, rows: list[Row]) -> Iterator[str]:
    if not rows:
        return
    yield f"<h2>{heading}</h2>"
    cells = [
        [
            f'<a href="{quote(row.page)}">{escape(row.name)}</a>',
            str(row.status),
            f"{_prose(' '.join(row.notes))}<br><small>{escape(row.path)}</small>",
        ]
        for row in rows
    ]
    yield _table(["Student", "Status", "Why"], cells)


def _report(course: Course, rows: list[Row]) -> Iterator[str]:
    yield f"<p>{escape(tally(rows))}.</p>"
    titles = _titles(course)
    for lesson in dict.fromkeys([*titles, *(row.lesson for row in rows if row.lesson)]):
        own = [row for row in rows if row.lesson == lesson and row.counts]
        yield from _lesson_report(titles.get(lesson, lesson), own)

    sections: dict[str, list[Row]] = collections.defaultdict(list)
    for row in rows:
        if row.is_doubtful:
            sections["Overrides to look at again"].append(row)
        if row.disagreements:
            sections["The saved output shows a pass, and the grader disagrees"].append(row)
        if row.notes and not row.is_doubtful and not row.disagreements:
            is_superseded = row.status is Status.SUPERSEDED
            sections["Superseded files" if is_superseded else "Worth a look"].append(row)
    for heading in sorted(sections, key=lambda heading: heading == "Superseded files"):
        yield from _rows_of_note(heading, sections[heading])


def _titles(course: Course) -> dict[str, str]:
    return {lesson.name: lesson.title for lesson in course.lessons}


def feedback_pages(course: Course, rows: list[Row]) -> dict[str, bytes]:
    """Returns each student's page, by its path in the grading folder."""
    titles = _titles(course)
    by_page: dict[str, list[Row]] = collections.defaultdict(list)
    for row in rows:
        by_page[row.page].append(row)
    return {
        path: _page(f"Feedback for {own[0].name}", _feedback(own, titles))
        for path, own in by_page.items()
    }


def report(course: Course, rows: list[Row]) -> bytes:
    """Returns the page about the whole class."""
    return _page(f"{course.settings.title}: class report", _report(course, rows))
