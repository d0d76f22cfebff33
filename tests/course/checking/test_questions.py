"""Questions and outcomes are stored in handouts, so their JSON forms must stay as they are."""

import pytest

from jaxtutor.course.checking import outcomes
from jaxtutor.course.checking.questions import Question, Topic


@pytest.mark.parametrize(
    "question, text",
    [
        (Question(Topic.KIND), "kind"),
        (Question(Topic.CASE, 0), "case 0"),
        (Question(Topic.RULE, 12), "rule 12"),
    ],
)
def test_a_question_has_the_text_that_handouts_store(question, text):
    assert question.encode() == text


def test_an_error_has_the_keys_that_handouts_store():
    stored = {"mark": "KeyError: 1", "text": "it raises KeyError: 1", "unwritten": None}
    raised = outcomes.Raised(fingerprint="KeyError: 1", text="it raises KeyError: 1")
    assert outcomes.decode(stored) == raised
    assert outcomes.encode(raised) == stored
