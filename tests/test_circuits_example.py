"""The example in docs/circuits.md finds the heads of Wang and others (2022) in GPT-2.

The expected numbers are from TransformerLens 4.5, on the same prompts. Those of paths through MLPs
come from a loop over its hooks, as in benchmarks/patching_speed.py.
"""

import pytest

import jaxtutor as jt
from tests.support import ROOT
from tests.test_docs import python_in

EXAMPLE = python_in((ROOT / "docs/circuits.md").read_text("utf-8"))


@pytest.fixture(scope="module")
def example(gpt2):
    exec(EXAMPLE, names := {})
    return names


def test_the_example_has_fewer_than_25_short_lines():
    lines = EXAMPLE.splitlines()
    assert len(lines) < 25 and max(map(len, lines)) <= 110 and ";" not in EXAMPLE


def test_it_finds_the_name_movers_and_the_s_inhibition_heads(example):
    name_movers = {(9, 9): -4.5138, (9, 6): -1.9777, (10, 0): -1.0003}
    s_inhibition = {(8, 6): -0.8023, (8, 10): -0.6315, (7, 9): -0.4740, (7, 3): -0.3130}
    assert example["name_movers"] == pytest.approx(name_movers, abs=3e-4)
    assert example["s_inhibition"] == pytest.approx(s_inhibition, abs=3e-4)


def test_with_frozen_mlps_a_path_is_that_of_get_act_patch_direct_path(example):
    changes = jt.path_patch(
        *(example[name] for name in ("model", "clean", "corrupt")),
        receivers={"blocks.9.attention.queries": 9},
        metric=example["logit_difference"],
        logits_at=-1,
        freeze_mlps=True,
    )
    assert changes["blocks.8.attention.heads"][6].item() == pytest.approx(-0.6083, abs=3e-4)
