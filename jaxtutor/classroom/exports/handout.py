"""A learner's copy of a course: checks that still name mistakes, with no solution to read."""

import ast
import contextlib
import dataclasses
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxtutor.classroom.separation import NeedsSecret, Selection
from jaxtutor.course import loading, materials
from jaxtutor.course.authoring import demonstrations, notebook
from jaxtutor.course.catalog import Course, Lesson, course_flag
from jaxtutor.course.checking import answer_key, judging
from jaxtutor.course.checking.probe import probe
from jaxtutor.course.exercise import Exercise, Mistake
from jaxtutor.course.loading import Role
from jaxtutor.course.settings import FILE_NAME, CourseError, Settings, write_settings


@contextlib.contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """A draft to fill, which becomes `out` only if all goes well."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FileExistsError(f"{out} is already there. Name a new folder.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as parent:
        draft = Path(parent).resolve() / "draft"
        draft.mkdir()
        yield draft
        for cache in [*draft.rglob("__pycache__")]:
            shutil.rmtree(cache)
        shutil.copytree(draft, out, dirs_exist_ok=True)


def settings_for(course: Course, lessons: list[Lesson]) -> Settings:
    """Those of the course, for a folder that holds a copy of each of these lessons."""
    routes = {
        title: [it.name for it in on]
        for title, on in course.routes().items()
        if {*on} <= {*lessons}
    }
    downloads: dict[str, list[str]] = {}
    for lesson in lessons:
        for model in course.downloads([lesson.name]):
            downloads.setdefault(model, []).append(lesson.name)
    ids = [name for lesson in lessons for name in lesson.exercise_ids]
    weights = {
        f"{lesson.name}/{name}" if ids.count(name) > 1 else name: weight
        for lesson in lessons
        for name, weight in course.weights(lesson).items()
        if weight != 1
    }
    files = list(materials.of_course(course))
    for lesson in lessons:
        named = (
            name for name in materials.of_lesson(course, lesson) if not name.startswith("data/")
        )
        files += [f"{lesson.name}/{name}" for name in named]
    return dataclasses.replace(
        course.settings,
        lessons=[it.name for it in lessons],
        files=files,
        weights=weights,
        routes=routes,
        downloads=downloads,
    )


def write(out: Path, course: Course, lessons: list[Lesson]) -> list[str]:
    """Writes the handout. Returns lines that say what it took and what it left."""
    with new_folder(out) as draft:
        shared = materials.of_course(course)
        materials.copy_files(shared, draft)
        notes = [f"took {name}" for name in shared]
        for path in sorted(course.folder.iterdir()):
            is_passed_over = path.name.startswith(".") or path.name in (FILE_NAME, *shared)
            if path.is_file() and not is_passed_over:
                notes.append(f"left {path.name}")
        for lesson in lessons:
            notes += _write_lesson(draft, course, lesson)
        write_settings(draft, dataclasses.replace(settings_for(course, lessons), solutions=False))
    if any(note.startswith("left") for note in notes):
        notes.append(f"To hand out a file that was left, name it under `files` in {FILE_NAME}.")
    return [*notes, f"wrote {out}. A learner opens it with: jaxtutor lab {course_flag(out.name)}"]


def _write_lesson(folder: Path, course: Course, lesson: Lesson) -> Iterator[str]:
    copy = Lesson(folder / lesson.name)
    (copy.folder / "exercises").mkdir(parents=True)
    taken = materials.of_lesson(course, lesson)
    materials.copy_files({**taken, "lesson.py": lesson.folder / "lesson.py"}, copy.folder)
    copy.notebook.write_bytes(notebook.build(lesson).encode())
    yield from (f"took {lesson.name}/{name}" for name in taken)
    sources = {lesson.folder / "lesson.py", lesson.folder / demonstrations.FILE_NAME}
    sources |= {lesson.notebook, *map(lesson.file, lesson.exercise_ids), *taken.values()}
    for path in materials.files_under(lesson.folder):
        if path not in sources:
            yield f"left {lesson.name}/{path.relative_to(lesson.folder).as_posix()}"

    selections = {name: _visible_part(lesson.file(name)) for name in lesson.exercise_ids}
    for name, selection in selections.items():
        copy.file(name).write_bytes(selection.source().encode())
    for name, selection in selections.items():
        yield from _write_record(copy, lesson, name, selection.rules)


def _visible_part(path: Path) -> Selection:
    try:
        selection = Selection(loading.load(path))
        for role in (Role.STARTER, Role.CASES, Role.OBSERVE):
            selection.add_role(role)
    except NeedsSecret as error:
        raise CourseError(f"{path} can't be handed out: {error}.") from None
    selection.add_visible_rules()
    if names := ", ".join(sorted(selection.needless_hidden_names())):
        raise CourseError(
            f"{path} can't be handed out: only hidden checks use {names}, which is set together "
            "with what a visible check needs. Give it a statement of its own."
        )
    return selection


def _write_record(copy: Lesson, lesson: Lesson, name: str, rules: list[int]) -> Iterator[str]:
    """Writes what the known answers do on the visible checks. Yields what was kept back."""
    whole = lesson.exercise(name)
    hidden_cases = [label for label, _ in whole.make_hidden_cases(np.random.default_rng(0))]
    hidden_rules = [text for at, (text, _) in enumerate(whole.rules) if at not in rules]
    try:
        visible = copy.exercise(name)
        labels = [label for label, _ in visible.make_cases(np.random.default_rng(0))]
        secrets = {*hidden_cases, *hidden_rules} - {*labels, *(text for text, _ in visible.rules)}
        mistakes = _visible_mistakes(visible, whole, secrets)
        record = answer_key.record(visible, whole, mistakes, bool(hidden_cases or hidden_rules))
    except Exception as error:
        raise CourseError(
            f"{lesson.file(name)} can't be handed out: with only what learners get, it raises "
            f"{type(error).__name__}: {error}. If it needs a file, name that under `files`."
        ) from error
    _refuse_leak(lesson.file(name), copy.file(name).read_text("utf-8"), visible, secrets)
    copy.file(name).with_suffix(".json").write_bytes(record.encode())

    counts = {
        "hidden cases": len(hidden_cases),
        "rules that are hidden or use a solution": len(hidden_rules),
        "mistakes that would give those away": len(whole.mistakes) - len(mistakes),
    }
    if kept_back := [f"{what} ({count})" for what, count in counts.items() if count]:
        yield f"{name}: kept back {', '.join(kept_back)}"


def _visible_mistakes(visible: Exercise, whole: Exercise, secrets: set[str]) -> list[Mistake]:
    """Returns the mistakes that a visible check catches, and whose words name no hidden one."""
    reference = answer_key.of_answer(visible, whole.answers["reference"])
    reference_faults = judging.mismatches(
        visible, probe(visible, whole.answers["reference"]), reference
    )
    if fault := next(filter(None, reference_faults), None):
        raise ValueError(f"its reference fails. {fault.detail}")
    found = []
    for mistake in whole.mistakes:
        caught = [
            example
            for example in mistake.examples
            if any(judging.mismatches(visible, probe(visible, example), reference))
        ]
        words = f"{mistake.name} {mistake.why}"
        if caught and not any(_mentions(words, secret) for secret in secrets):
            found.append(dataclasses.replace(mistake, examples=caught))
    return found


def _mentions(text: str, secret: str) -> bool:
    """Whether a text has the words that describe a hidden check, with or without an article."""
    phrase = re.sub(r"^(an?|the) ", "", secret.strip(" .").casefold())
    return (
        bool(phrase)
        and re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text.casefold()) is not None
    )


def _refuse_leak(path: Path, source: str, visible: Exercise, secrets: set[str]) -> None:
    """Catches a secret that stands in a table or a helper which a visible check shares."""
    texts = {node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)}
    if visible.explanation:
        problem = "its explanation would go with it. Write that out in `Exercise(explanation=…)`"
    elif leaked := sorted(secrets & texts):
        problem = f"the hidden check {leaked[0]!r} stands in code that a visible check needs"
    else:
        return
    raise CourseError(f"{path} can't be handed out: {problem}.")
