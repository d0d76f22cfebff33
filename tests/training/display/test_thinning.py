"""The bounded history of a run's norms and samples."""

import random

import pytest

from jaxtutor.training.display.charts import ChartMaker
from jaxtutor.training.display.status import LayerNorms, TrainingStatus
from jaxtutor.training.display.thinning import thin_out


def test_the_first_of_each_span_is_kept_and_so_is_the_latest():
    assert list(thin_out(dict.fromkeys(range(1, 21)), 6)) == [1, 4, 8, 12, 16, 20]
    assert list(thin_out(dict.fromkeys([1, 2, 3, 900]), 4)) == [1, 2, 3, 900]


@pytest.mark.parametrize("seed", range(5))
def test_a_history_that_is_thinned_as_it_grows_is_drawn_as_the_whole_one_would_be(seed):
    rng = random.Random(seed)
    kept, whole = (TrainingStatus(10**6, "", "tokens") for _ in range(2))
    for count in range(600):
        kept.losses += [1.0] * rng.choice([1, rng.randint(1, 64), 64])
        norms = LayerNorms({"a": rng.random()}, {"a": rng.random()})
        kept.add_norms(kept.step, norms)
        kept.add_sample(str(count))
        whole.norms[kept.step], whole.samples[kept.step] = norms, str(count)
        if count % 40 == 39:
            got, expected = ChartMaker().charts(kept), ChartMaker().charts(whole)
            assert (got.norm_steps, got.samples) == (expected.norm_steps, expected.samples)
    assert len(kept.norms) <= 100 and len(kept.samples) <= 50 and len(got.norm_steps) >= 20
