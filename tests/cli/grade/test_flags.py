import pytest

from jaxtutor.cli import main


@pytest.mark.parametrize(
    "flags, words",
    [
        (["missing.zip"], "does not exist"),
        (["."], "no notebooks"),
        ([".", "--out", "."], "another folder"),
        ([".", "--roster", "x.csv"], "needs --out"),
        ([".", "--column", "Quiz"], "needs --roster"),
        ([".", "--lesson", "03"], "no lesson 03"),
        ([".", "--course", "nowhere"], "nowhere"),
    ],
)
def test_a_bad_request_is_a_plain_error(course, flags, words):
    with pytest.raises(SystemExit, match=words):
        main(["grade", *flags])
