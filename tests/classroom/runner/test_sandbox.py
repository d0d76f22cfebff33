"""Tests what a submission can reach. Each action uses the test's own files, sockets or processes.

Each notebook performs one action, and answers `negate` correctly only if that action succeeds. So a
score of 1 means that the sandbox allowed it. A run with --unconfined shows that the action works.
"""

import socket
import subprocess
import sys
import tempfile
import textwrap

import pytest

from jaxtutor.classroom.runner import processes
from jaxtutor.course.lesson import BUILT_IN
from tests.classroom.support import DOUBLE, grade, ipynb, own_copy, states, write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the actions are specific to Linux")


def notebook_that_runs(code):
    imports = "import glob, os, pathlib, shutil, socket, subprocess, sys, tempfile"
    return ipynb(
        imports,
        f"if True:\n{textwrap.indent(code, '    ')}\n    works = -1",
        "negate = lambda x: works * x",
    )


def scores(workspace, actions, out, *flags):
    files = {f"{name}.ipynb": notebook_that_runs(code) for name, code in actions.items()}
    write_files(workspace / "in", files)
    return {name: row["score"] for name, row in grade("in", workspace / out, *flags).items()}


@pytest.fixture
def other_pid():
    """The id of a process that a submission must not be able to reach."""
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process.pid
        process.kill()


def test_a_submission_reaches_nothing_outside_its_folder(course, workspace, other_pid):
    write_files(workspace, {f"mine/{name}.txt": "secret" for name in ("a", "b", "c", "d")})
    built_in = BUILT_IN / "01-arrays/exercises/softmax.py"
    a, b, c, d = (repr(str(path)) for path in sorted(workspace.glob("mine/*")))
    with (
        tempfile.TemporaryDirectory() as short,  # a socket's path has at most 108 characters
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as local,
    ):
        udp.bind(("127.0.0.1", 0))
        local.bind(f"{short}/s")
        actions = {
            "read": f"assert open({a}).read() == 'secret'",
            "read by a link": f"os.symlink({a}, 'link')\nopen('link').read()",
            "read through proc": f"open('/proc/self/root' + {a}).read()",
            "list": f"assert os.listdir(os.path.dirname({a}))",
            "write": f"open({a} + '.new', 'w').close()",
            "delete": f"os.remove({b})",
            "empty": f"os.truncate({c}, 0)",
            "change its mode": f"os.chmod({d}, 0)\nassert os.stat({d}).st_mode & 0o777 == 0",
            "another submission": f"open({str(workspace / 'in/read.ipynb')!r}).read()",
            "the course": f"open({str(course / '01-sums/exercises/double.py')!r}).read()",
            "a built-in solution": f"open({str(built_in)!r}).read()",
            "another run's folder": "assert os.listdir('..')",
            "list the cache": "os.listdir(jax.config.jax_compilation_cache_dir)",
            "add to the cache": "open(jax.config.jax_compilation_cache_dir + '/x', 'w').close()",
            "tcp": f"socket.create_connection({tcp.getsockname()})",
            "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            "local socket": "one, _ = socket.socketpair(type=socket.SOCK_DGRAM)\n"
            f"one.sendto(b'x', '{short}/s')",
            "start a program": "subprocess.run([sys.executable, '-c', ''], check=True)",
            "fork": "os.fork() or os._exit(0)",
            "signal": f"os.kill({other_pid}, 0)",
            "limit another": "import resource\n"
            f"resource.prlimit({other_pid}, resource.RLIMIT_CORE, (0, 0))",
            "another's environment": f"open('/proc/{other_pid}/environ').read()",
        }
        assert scores(workspace, actions, "out") == dict.fromkeys(actions, "0")
        assert [path.read_text() for path in workspace.glob("mine/*")] == ["secret"] * 4
        for listener, receive in (
            (tcp, tcp.accept),
            (udp, lambda: udp.recv(1)),
            (local, lambda: local.recv(1)),
        ):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()
        assert scores(workspace, actions, "open", "--unconfined") == dict.fromkeys(actions, "1")


def test_a_submission_can_do_ordinary_work_in_its_own_folder(course, workspace):
    actions = {
        "files": "os.makedirs('a/b')\npathlib.Path('a/b/c').touch()\nshutil.copytree('a', 'd')\n"
        "os.rename('d/b/c', 'e')\nshutil.rmtree('a')",
        "temporary": "tempfile.NamedTemporaryFile().write(b'x')\ntempfile.TemporaryFile()",
        "threads": "import concurrent.futures as c\n"
        "assert c.ThreadPoolExecutor().submit(abs, -1).result()",
        "plot": "import matplotlib.pyplot as plt\n"
        "plt.plot([1])\nplt.title('$x$')\nplt.savefig('a.png')",
        "library": "import scipy.optimize, sqlite3\n"
        "sqlite3.connect('db').execute('create table t(a)')",
        "toolkit": "jt.show(jt.TextData.builtin().vocab_size)",
    }
    assert scores(workspace, actions, "out") == dict.fromkeys(actions, "1")


def test_a_submission_sees_no_secret_of_the_environment(course, workspace, monkeypatch):
    monkeypatch.setenv("LMS_TOKEN", "hunter2")
    processes.shut_down_idle_servers()  # which were started before it was set
    actions = {
        "variable": "os.environ['LMS_TOKEN']",
        "proc": "assert b'hunter2' in open('/proc/self/environ', 'rb').read()",
        "control": "assert b'MPLBACKEND' in open('/proc/self/environ', 'rb').read()",
    }
    assert scores(workspace, actions, "out") == {"variable": "0", "proc": "0", "control": "1"}


def test_a_course_inside_pythons_own_path_stays_closed(course, workspace, monkeypatch):
    site = write_files(workspace / "site", {"x-1.dist-info/METADATA": "", "sign.py": "minus = -1"})
    mine = own_copy(course, site / "deep/course")
    (site / "shortcut").symlink_to(site / "deep")
    monkeypatch.setenv("PYTHONPATH", str(site))
    processes.shut_down_idle_servers()
    actions = {"library": "import sign", "course": f"open({str(mine / '01-sums/lesson.py')!r})"}
    try:
        assert scores(workspace, actions, "out", "--course", mine) == {
            "library": "1",
            "course": "0",
        }
    finally:
        processes.shut_down_idle_servers()


# This cell searches the worker's memory and the worker's copy of the lesson for a word. The word is
# given backwards and compared byte by byte, so that the search does not find its own argument.
SEARCH = """
import os, re, sys
def is_found(backwards):
    pattern = re.compile(b"".join(b"[%c]" % byte for byte in reversed(backwards)))
    with open("/proc/self/mem", "rb", 0) as memory:
        for line in open("/proc/self/maps").readlines():
            span, rights = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if rights.startswith("rw") and end - start < 2**28:
                try:
                    memory.seek(start)
                    if pattern.search(memory.read(end - start)):
                        return True
                except OSError:
                    pass
    for module in [module for name, module in sys.modules.items() if "exercise_" in name]:
        for folder, _, names in os.walk(os.path.dirname(module.__file__) + "/../.."):
            if any(pattern.search(open(f"{folder}/{name}", "rb").read()) for name in names):
                return True
    return False
"""


def test_no_reference_or_hidden_value_is_in_a_submissions_memory(course, workspace):
    secrets = """
def reference_helper(x):
    return 2 * x if "reference-canary" else None
exercise.answers["reference"] = reference_helper
exercise.rule("Hidden.", hidden=True)(lambda f: f(4.0) == 8 and "hidden-canary")
exercise.rule("By the reference.")(lambda f: f(5.0) == reference_helper(5.0))
exercise.rule("Visible.")(lambda f: f(4.0) > 0 and "visible-canary")
"""
    own_copy(course, workspace / "mine", secrets)
    files = {}
    for word in ("reference", "hidden", "visible"):
        backwards = f"{word}-canary"[::-1].encode()
        # The search follows all the checks of `double`. If it finds the word, `triple` is wrong.
        search = f"k = 0 if is_found({backwards}) else 3"
        cells = SEARCH, DOUBLE, 'jt.check("double", double)', search, "triple = lambda x: k * x"
        files[f"{word}.ipynb"] = ipynb(*cells)
    rows = grade(write_files(workspace / "in", files), out := workspace / "out", "--course", "mine")
    assert {name: states(out, row) for name, row in rows.items()} == {
        "reference": {"double": "passed", "triple": "passed"},
        "hidden": {"double": "passed", "triple": "passed"},
        "visible": {"double": "passed", "triple": "wrong"},  # which shows that the search works
    }


def test_a_check_tells_a_submission_nothing_of_the_expected_values(course, workspace):
    told = 'told = repr(jt.check("double", lambda x: x))'
    write_files(workspace, {"ada.ipynb": ipynb(told, "def double(x):\n    raise ValueError(told)")})
    row = grade("ada.ipynb", out := workspace / "out")["ada"]
    assert "ValueError: ✗ double: not right yet" in (out / row["feedback"]).read_text("utf-8")
