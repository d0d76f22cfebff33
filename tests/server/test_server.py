"""The course panel's routes, in a real Jupyter server under a base URL."""

import asyncio
import concurrent.futures
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from jaxtutor.server import grading
from jaxtutor.server.actions import add_lessons, give_hint
from jaxtutor.server.overview import describe
from jaxtutor.server.workspace import RequestRefused, Workspace
from tests.small_course import release, write_course, write_lesson, write_workspace
from tests.support import ROOT

PROGRESS = "jaxtutor-progress.json"
TOKEN = secrets.token_hex(8)

# A stand-in for the grader, which runs the "notebook" that it is given as a script.
SERVER = """
import sys
sys.modules["jax"] = None  # so that importing it fails
from jupyter_server.auth import Authorizer
from jupyter_server.serverapp import ServerApp
from jaxtutor.server import grading

class ByHeader(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return handler.request.headers.get("Deny") != f"{action} {resource}"

grading.GRADE_COMMAND[:] = [sys.executable]
ServerApp.launch_instance(authorizer_class=ByHeader)
"""

WAITS = """
import os, pathlib, signal, sys, time
def end(*_):
    pathlib.Path(__file__).with_name("ended").touch()
    sys.exit(1)
signal.signal(signal.SIGTERM, {handler})
pathlib.Path(__file__).with_name("started").touch()
time.sleep(30)
"""


def until(condition):
    deadline = time.monotonic() + 120  # a server starts slowly on a busy machine
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.03)
    return value


class Server:
    def __init__(self, folder):
        self.root, self.process = folder / "home", None
        self.root.mkdir()

    def start(self):
        folder = self.root.parent
        with socket.socket() as connection:
            connection.bind(("127.0.0.1", 0))
            self.port = connection.getsockname()[1]
        flags = [f"--port={self.port}", "--ip=127.0.0.1", "--allow-root", "--no-browser"]
        flags += [f"--IdentityProvider.token={TOKEN}", "--ServerApp.base_url=/user/ada/"]
        flags += [f"--ServerApp.root_dir={self.root}"]
        flags += [f"--config={ROOT / 'extension/plugin/server.json'}"]
        env = {key: value for key, value in os.environ.items() if not key.startswith("JAXTUTOR_")}
        env |= {"JUPYTER_NO_CONFIG": "1", "JUPYTER_RUNTIME_DIR": str(folder / "runtime")}
        self.process = subprocess.Popen([sys.executable, "-c", SERVER, *flags], env=env, cwd=folder)
        until(self.is_up)

    def is_up(self):
        assert self.process.poll() is None
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", self.port)) == 0

    def ask(self, method, route, body=None, token=TOKEN, base="/user/ada/", **headers):
        """The status, and the answer if it is JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers |= {"Authorization": f"token {token}"} if token else {}
        url = f"http://127.0.0.1:{self.port}{base}jaxtutor/{route}"
        try:
            response = urllib.request.urlopen(
                urllib.request.Request(url, data, headers, method=method), timeout=30
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else None

    def stop(self):
        if process := self.process:
            self.process = None
            process.terminate()
            process.wait(30)


class Learner:
    """A workspace of its own in the server's folder, and the panel's requests about it."""

    def __init__(self, server, course):
        self.server, self.course, self.name = server, course, f"wörk {secrets.token_hex(3)}"
        self.folder = write_workspace(server.root / self.name, course)

    def get(self):
        return self.server.ask("GET", f"course?near={urllib.parse.quote(self.name)}/any.ipynb")

    def see(self):
        status, answer = self.get()
        assert status == 200, answer
        return answer

    def post(self, route, **fields):
        return self.server.ask("POST", route, {"workspace": self.name, **fields})

    def write_progress(self, **entries):
        content = json.loads((self.folder / PROGRESS).read_text()) | {"exercises": entries}
        (self.folder / PROGRESS).write_text(json.dumps(content))

    def entries(self):
        return json.loads((self.folder / PROGRESS).read_text())["exercises"]

    def start_grading(self, script):
        (self.folder / "mine.ipynb").write_text(script)
        return self.post("grade", path=f"{self.name}/mine.ipynb")

    def report(self):
        return until(lambda: self.see()["grading"].get("report"))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    yield server
    server.stop()


@pytest.fixture
def server(shared):
    if not shared.process:
        shared.start()
    return shared


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    return write_course(tmp_path_factory.mktemp("course"))


@pytest.fixture
def learner(server, course, tmp_path):
    return Learner(server, shutil.copytree(course, tmp_path / "course"))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def entry(passed=False, attempts=0, hints=0):
    return {"passed": passed, "attempts": attempts, "hints": hints}


@pytest.mark.parametrize(
    ("method", "route", "right"),
    [
        ("GET", "course", "read contents"),
        ("POST", "lessons", "write contents"),
        ("POST", "hint", "write contents"),
        ("POST", "reset", "write contents"),
        ("POST", "grade", "execute kernels"),
        ("DELETE", "grade", "execute kernels"),
    ],
)
def test_a_route_needs_a_login_and_a_right_and_the_base_url(server, learner, method, route, right):
    fields = {"workspace": learner.name, "exercise": "double", "lesson": "01-first"}
    body = fields | {"path": f"{learner.name}/01-first.ipynb"} if method == "POST" else None
    before = contents(learner.folder)
    # With these, the request is not refused for their lack before its login is looked at.
    xsrf = {"Cookie": "_xsrf=abcd", "X-XSRFToken": "abcd"}
    assert server.ask(method, route, body, token=None, **xsrf)[0] == 403
    assert server.ask(method, route, body, token="wrong", **xsrf)[0] == 403
    assert server.ask(method, route, body, Deny=right)[0] == 403
    assert server.ask("GET", route, base="/")[0] == 404
    assert contents(learner.folder) == before
    assert server.ask(method, route, body)[0] in (200, 202)
    server.ask("DELETE", "grade")


def test_the_course_comes_with_its_progress_and_only_the_hints_that_were_seen(learner):
    learner.write_progress(double=entry(True, 2), triple=entry(hints=1), gone=entry(True))
    seen = learner.see()
    assert (seen["workspace"], seen["ready"], seen["title"]) == (learner.name, True, "<i>Sums</i>")
    assert seen["routes"] == [{"title": "<u>Only the second</u>", "lessons": ["02-second"]}]
    first, _ = seen["lessons"]
    assert (first["title"], first["path"]) == ("<s>First</s>", f"{learner.name}/01-first.ipynb")
    assert [tuple(exercise.values()) for exercise in first["exercises"]] == [
        ("double", "<b>Times</b> 2", True, 2, [], 3),
        ("triple", "<b>Times</b> 3", False, 0, ["<img src=x> Think."], 2),
        ("tenfold", "<b>Times</b> 10", False, 0, [], 3),
    ]


def test_hints_come_one_at_a_time_and_are_recorded(learner):
    given = [learner.post("hint", exercise="triple")[1]["hints"] for _ in range(4)]
    assert [*map(len, given)] == [1, 2, 3, 3]
    assert given[-1][-1] == "The factor is 3."
    assert learner.entries() == {"triple": entry(hints=3)}
    assert learner.see()["last"] == "triple"


def test_requests_at_once_lose_nothing(learner):
    names = ["double", "triple", "tenfold", "negate"]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        [*pool.map(lambda name: learner.post("hint", exercise=name), names * 2)]
    assert learner.entries() == dict.fromkeys(names, entry(hints=2))


def test_a_reset_keeps_a_copy_each_time_and_leaves_other_lessons_alone(learner):
    notebook, copies = learner.folder / "01-first.ipynb", []
    fresh = notebook.read_text()
    learner.write_progress(double=entry(True, 2, 1), negate=entry(True, 1))
    for work in ("my first go", "my second go"):
        notebook.write_text(work)
        copies.append(learner.server.root / learner.post("reset", lesson="01-first")[1]["copy"])
    assert [(copy / notebook.name).read_text() for copy in copies] == [
        "my first go",
        "my second go",
    ]
    assert json.loads((copies[0] / "progress.json").read_text())["exercises"]["double"]["passed"]
    assert notebook.read_text() == fresh
    assert learner.entries() == {"double": entry(), "negate": entry(True, 1)}


def test_a_newer_release_adds_its_lessons_and_overwrites_nothing(learner):
    def versions():
        lessons = learner.see()["lessons"]
        return [
            (lesson["missing"], lesson["notebook_version"], lesson["version"]) for lesson in lessons
        ]

    notebook = learner.folder / "01-first.ipynb"
    answered = notebook.read_text().replace("raise NotImplementedError", "return 2 * x")
    notebook.write_text(answered)
    (learner.folder / "02-second.ipynb").write_text("{ cut short")
    write_lesson(learner.course, "03-third", "Third", halve=0.5)
    release(learner.course, "2")
    assert versions() == [(False, "1", "2"), (False, None, "2"), (True, None, "2")]

    assert learner.post("lessons") == (200, {"added": [f"{learner.name}/03-third.ipynb"]})
    assert versions() == [(False, "1", "2"), (False, None, "2"), (False, "2", "2")]
    assert notebook.read_text() == answered
    assert (learner.folder / "02-second.ipynb").read_text() == "{ cut short"

    learner.post("reset", lesson="01-first")
    assert versions()[0] == (False, "2", "2")


@pytest.mark.parametrize("damage", [b'{"version": 1, "exerc', b"", b"\xff\xfe\x00", b"[]"])
def test_a_damaged_progress_file_is_set_aside_and_reported(learner, damage):
    (learner.folder / PROGRESS).write_bytes(damage)
    [kept] = learner.see()["damaged"]
    assert (learner.folder / kept).read_bytes() == damage
    assert learner.see()["damaged"] == [kept]  # for a panel that was closed at the time


def test_a_progress_file_from_a_newer_release_is_left_alone(learner):
    (learner.folder / PROGRESS).write_text('{"version": 99}')
    for status, answer in (learner.get(), learner.post("hint", exercise="softmax")):
        assert status == 409 and "newer jaxtutor" in answer["message"]
    assert (learner.folder / PROGRESS).read_text() == '{"version": 99}'


def test_an_error_in_the_course_is_named(learner):
    (learner.course / "01-first/01-first.ipynb").unlink()
    status, answer = learner.post("reset", lesson="01-first")
    assert status == 409 and "no notebook for 01-first" in answer["message"]
    (learner.course / "01-first/exercises/triple.py").write_text("def (")
    status, answer = learner.get()
    assert status == 409 and "triple.py" in answer["message"]


@pytest.mark.parametrize(
    ("route", "fields", "status", "words"),
    [
        ("hint", {}, 400, "'exercise' as text"),
        ("hint", {"exercise": ["double"]}, 400, "'exercise' as text"),
        ("hint", {"exercise": "dubble"}, 404, "nearest names: double"),
        ("reset", {"lesson": "../01-first"}, 404, "no lesson '../01-first'"),
        ("lessons", {"workspace": ".."}, 403, "not the workspace"),
        ("lessons", {"workspace": "elsewhere"}, 403, "not the workspace"),
        ("lessons", {"workspace": "a\0b"}, 403, "not the workspace"),
        ("grade", {"path": "{}/none.ipynb"}, 404, "no notebook"),
        ("grade", {"path": "{}/" + PROGRESS}, 404, "no notebook"),
        ("grade", {"path": "{}/../beside.ipynb"}, 403, "outside the workspace"),
        ("grade", {"path": "{}/\ud800.ipynb"}, 403, "outside the workspace"),
    ],
)
def test_a_bad_request_says_why_and_changes_nothing(server, learner, route, fields, status, words):
    (server.root / "beside.ipynb").write_text("{}")
    before = contents(server.root.parent)
    if "path" in fields:
        fields = {"path": fields["path"].format(learner.name)}
    code, answer = learner.post(route, **fields)
    assert code == status and words in answer["message"]
    assert contents(server.root.parent) == before


@pytest.mark.parametrize("body", [b"", b"[]", b"{ cut short"])
def test_a_body_that_is_no_object_is_refused(server, body):
    status, answer = server.ask("POST", "hint", body)
    assert status == 400 and "JSON" in answer["message"]


@pytest.mark.parametrize(
    ("link", "route"),
    [
        (PROGRESS, "hint"),
        (f".{PROGRESS}.lock", "hint"),
        ("01-first.ipynb", "reset"),
        ("01-first.ipynb", "grade"),
        ("copies", "reset"),
    ],
)
def test_a_link_that_leaves_the_workspace_is_not_followed(learner, tmp_path, link, route):
    outside = shutil.copytree(learner.folder, tmp_path / "outside")
    (outside / "copies").mkdir()
    (learner.folder / link).unlink(missing_ok=True)
    (learner.folder / link).symlink_to(outside / link)
    before = contents(outside)
    path = f"{learner.name}/01-first.ipynb"
    status, answer = learner.post(route, exercise="double", lesson="01-first", path=path)
    assert status == 403 and f"{link} is outside the workspace" in answer["message"]
    assert contents(outside) == before


def test_the_workspace_is_the_nearest_or_the_named_or_the_last_used(tmp_path, monkeypatch):
    def found(near=None):
        return Workspace.find(root, near).folder.relative_to(root).as_posix()

    root = tmp_path.resolve() / "home"
    root.mkdir()
    (tmp_path / PROGRESS).touch()  # above what Jupyter serves
    assert found("a.ipynb") == found("../a.ipynb") == "jaxtutor-workspace"
    for age, name in enumerate([".hidden", "new", "old", "old/inner"]):
        (root / name).mkdir()
        (root / name / PROGRESS).touch()
        os.utime(root / name / PROGRESS, (1000 - age, 1000 - age))
    assert (found(), found("old/deep/a.ipynb")) == ("new", "old")
    monkeypatch.setenv("JAXTUTOR_WORKSPACE", str(root / "old"))
    assert (found(), found("a.ipynb"), found("old/inner/a.ipynb")) == ("old", "old", "old/inner")
    monkeypatch.setenv("JAXTUTOR_WORKSPACE", str(tmp_path))
    with pytest.raises(RequestRefused, match="outside Jupyter's folder"):
        found()


def test_the_grader_gets_the_notebook_and_the_course_and_its_row_comes_back(learner):
    row = "{'score': 2, 'exercises': [], 'given': sys.argv, 'folder': os.getcwd()}"
    assert learner.start_grading(f"import json, os, sys; print(json.dumps([{row}]))")[0] == 202
    report = learner.report()
    notebook = str(learner.folder / "mine.ipynb")
    assert report["given"] == [notebook, "--json", "--course", str(learner.course)]
    assert report["score"] == 2 and not Path(report["folder"]).is_relative_to(learner.folder)
    learner.server.ask("DELETE", "grade")
    assert learner.see()["grading"] is None


@pytest.mark.parametrize(
    ("script", "reason"),
    [("raise MemoryError('none left')", "MemoryError: none left"), ("print([3])", "code 0")],
)
def test_a_grader_that_fails_gives_a_reason_and_no_score(learner, script, reason):
    learner.start_grading(script)
    report = learner.report()
    assert (report["status"], report["score"]) == ("grader error", None)
    assert reason in report["note"]


def test_one_notebook_is_graded_at_a_time_and_that_can_be_stopped(learner):
    learner.start_grading(WAITS.format(handler="end"))
    until((learner.folder / "started").exists)
    assert learner.see()["grading"] == {"path": f"{learner.name}/mine.ipynb", "running": True}
    assert learner.start_grading("")[0] == 409
    learner.server.ask("DELETE", "grade")
    assert (learner.folder / "ended").exists() and learner.see()["grading"] is None
    assert learner.start_grading("")[0] == 202
    learner.report()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no signal that can be ignored")
def test_a_grader_that_will_not_stop_is_killed(tmp_path, monkeypatch):
    async def start_and_stop():
        grader = grading.BackgroundGrader()
        grader.start("mine.ipynb", [sys.executable, str(tmp_path / "deaf.py")])
        until((tmp_path / "started").exists)
        await grader.clear()
        grader.start("mine.ipynb", [sys.executable, "-c", ""])  # refused if the first runs on
        await grader.clear()

    monkeypatch.setattr(grading, "SECONDS_TO_STOP", 0.1)
    (tmp_path / "deaf.py").write_text(WAITS.format(handler="signal.SIG_IGN"))
    with concurrent.futures.ThreadPoolExecutor() as pool:  # Playwright may have a loop in this one
        pool.submit(asyncio.run, start_and_stop()).result()


def test_an_empty_folder_gets_a_workspace_only_when_that_is_asked_for(tmp_path):
    workspace = Workspace.find(tmp_path, None)
    seen = describe(workspace)
    assert (seen["ready"], seen["workspace"]) == (False, "jaxtutor-workspace")
    with pytest.raises(RequestRefused, match="no workspace yet"):
        give_hint(workspace, "softmax")
    assert not contents(tmp_path)
    assert "jaxtutor-workspace/01-arrays.ipynb" in add_lessons(workspace)["added"]
    assert describe(Workspace.find(tmp_path, None))["ready"]


def test_a_server_that_stops_ends_its_grader(server, learner):
    learner.start_grading(WAITS.format(handler="end"))
    until((learner.folder / "started").exists)
    server.stop()
    assert (learner.folder / "ended").exists()
