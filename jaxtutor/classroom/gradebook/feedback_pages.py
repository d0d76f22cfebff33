"""Makes each student's feedback page. Its wording and layout are in `templates/feedback.html`."""

import collections

from jaxtutor.classroom.gradebook.page_rendering import render_page
from jaxtutor.classroom.gradebook.rows import GradebookRow
from jaxtutor.course.course import Course


def render_feedback_pages(course: Course, rows: list[GradebookRow]) -> dict[str, bytes]:
    """Returns each student's page, by its path in the grading folder. It shows all their rows."""
    lesson_titles = {lesson.name: lesson.title for lesson in course.lessons}
    rows_by_path: dict[str, list[GradebookRow]] = collections.defaultdict(list)
    for row in rows:
        rows_by_path[row.feedback_path].append(row)

    pages = {}
    for path, students_rows in rows_by_path.items():
        pages[path] = render_page(
            "feedback.html",
            title=f"Feedback for {students_rows[0].name}",
            rows=students_rows,
            lesson_titles=lesson_titles,
        )
    return pages
