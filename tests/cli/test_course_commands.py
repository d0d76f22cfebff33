import os

import pytest

import jaxtutor as jt
from jaxtutor.cli import main
from jaxtutor.course import catalog, progress
from tests.io import reference


def test_progress_lists_what_was_passed_and_reports_a_damaged_file(workspace, capsys):
    with pytest.raises(SystemExit, match="not a workspace"):
        main(["progress"])
    main(["lessons", "."])
    jt.check("set_row", lambda x, i, row: x.at[i].set(row))
    main(["progress"])
    assert "✓ set_row" in capsys.readouterr().out

    (workspace / progress.FILE_NAME).write_text("{")
    with pytest.warns(UserWarning, match="damaged"):
        main(["progress", str(workspace)])
    (kept,) = progress.set_aside(workspace)
    assert kept.read_text() == "{" and kept.name in capsys.readouterr().out


def test_download_fetches_all_that_loading_reads(workspace, monkeypatch, capsys):
    asked = set()
    reference.write_checkpoint(workspace, reference.random_tensors())

    def hub(model, name, revision=None):
        asked.add((model, name))
        if not (workspace / name).exists():
            raise FileNotFoundError(f"This model has no {name}")
        return workspace / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", hub)
    main(["download", "01"])
    assert not asked and "download nothing" in capsys.readouterr().out
    main(["download"])
    downloaded = set(asked)
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    assert downloaded >= {("openai-community/gpt2", name) for name in files}

    asked.clear()
    jt.load_pretrained("openai-community/gpt2")
    assert asked == downloaded


def test_the_course_lists_the_download_of_every_lesson_that_has_one():
    course = catalog.current()
    for lesson in course.lessons:
        assert bool(course.downloads([lesson.name])) == ("load_pretrained(" in lesson.source)


@pytest.mark.parametrize(
    "settings, words",
    [
        ("lessons = [", "not valid TOML"),
        ('lesson = ["01"]', "sets lesson"),
        ('lessons = ["99"]', "no lesson 99"),
        ('lessons = ["01"]\n[weights]\nsoftmax = -1', "none below 0"),
        ('lessons = ["01"]\n[weights]\nsoftmux = 1', "weights softmux"),
        ("format = 2", "format 2"),
    ],
)
def test_a_mistake_in_a_courses_settings_is_named(workspace, settings, words):
    (workspace / "course.toml").write_text(settings)
    with pytest.raises(SystemExit, match=words):
        main(["lessons", "out"])


def test_a_new_lesson_verifies_and_makes_its_folder_a_course(workspace, monkeypatch, capsys):
    main(["new-lesson", "01-first-steps", "--course", "my course"])
    assert '--course "my course"' in capsys.readouterr().out
    assert "lessons" not in (workspace / "my course/course.toml").read_text("utf-8")
    main(["new-lesson", "my course/02-more"])
    with pytest.raises(SystemExit, match="already there"):
        main(["new-lesson", "my course/02-more"])
    os.environ[catalog.VARIABLE] = ""
    monkeypatch.chdir("my course")
    capsys.readouterr()
    assert main(["verify", "--seed", "3"]) == 0
    assert capsys.readouterr().out == "01-first-steps: 1 exercise ok\n02-more: 1 exercise ok\n"


@pytest.mark.parametrize(
    "file, old, new, words",
    [
        ("exercises/centre_a.py", "x.mean(axis=1", "jnp.mean(x, axis=1", "exercise ok"),
        ("exercises/centre_a.py", "x - x.mean(axis=1", "columns(0 * x) + x - x.mean(1", "columns"),
        ("exercises/centre_a.py", "exercise.alternative", "exercise.reference", "a second"),
        ("lesson.py", 'exercise="centre_a"', "exercise='centre_a' ", "exercise ok"),
        ("lesson.py", 'exercise="centre_a"', 'exercise="centre-a"', "must be a Python name"),
        ("lesson.py", "One idea", "Une idée", "not UTF-8"),
        ("../course.toml", "true", 'true\n[routes]\nall = ["b"]', "no lesson b"),
    ],
)
def test_verify_names_an_authors_slip(workspace, capsys, file, old, new, words):
    main(["new-lesson", "a"])
    path = workspace / "a" / file
    path.write_text(path.read_text("utf-8").replace(old, new), "cp1252")
    mine = workspace / "mine"  # where the files have not been loaded yet
    mine.mkdir()
    for name in ("a", "course.toml"):
        (workspace / name).rename(mine / name)
    capsys.readouterr()
    try:
        has_failed = main(["verify", "--update", "--course", "mine"])
        said = capsys.readouterr().out
    except SystemExit as refusal:
        has_failed, said = True, str(refusal)
    assert words in said and bool(has_failed) != words.endswith("ok")
