import re

from tests.classroom.support import ADDS, TRIPLE, grade, ipynb, write_files


def test_the_pages_count_mistakes_and_keep_text_as_text(course, workspace):
    raises = "def double(x):\n    raise ValueError('<script>alert(1)</script>')"
    files = {
        "=1+1;@x.ipynb": ipynb(ADDS, TRIPLE),
        "a&b.ipynb": ipynb(ADDS),
        "c.ipynb": ipynb(raises),
    }
    rows = grade(write_files(workspace / "in", files), out := workspace / "out")
    assert [*rows] == ["'=1+1;'@x", "a&b", "c"]
    pages = {name: (out / row["feedback"]).read_text("utf-8") for name, row in rows.items()}
    assert "a&amp;b" in pages["a&b"] and "That &lt;em&gt;adds" in pages["a&b"]
    assert "&lt;script&gt;alert" in pages["c"] and "<script" not in pages["c"]
    report = (out / "report.html").read_text("utf-8")
    report = re.sub(r">\s+<", "><", report)
    assert "<td>2</td><td><code>double</code></td><td><b>adds</b>" in report
    assert "3 scored. Out of 2 points, the mean is 0.33 and the median 0" in report
    assert "</span>33%" in report and "<em>" not in report


def test_backticks_in_a_message_show_code_and_add_no_other_html(course, workspace, out):
    raises = "def double(x):\n    raise ValueError('use `a<b` or `c`, not <i>')"
    write_files(workspace, {"ada.ipynb": ipynb(raises)})
    page = (out / grade("ada.ipynb", out)["ada"]["feedback"]).read_text("utf-8")
    assert "use <code>a&lt;b</code> or <code>c</code>, not &lt;i&gt;" in page
