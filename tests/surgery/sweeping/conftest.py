import pytest

from jaxtutor.surgery.sweeping import block_runner, plain_transformer


@pytest.fixture
def blockwise_runs(monkeypatch):
    """Lets even a tiny model take the fast way, and lists `(first block, shape)` of each run."""
    monkeypatch.setattr(plain_transformer, "LEAST_WORK", 0)
    monkeypatch.setattr(block_runner, "LEAST_TOKENS_TO_SKIP", 9)  # so a short tail is run whole
    runs = []
    finish = block_runner.BlockRunner.finish

    def finish_and_record(runner, first_block, x):
        runs.append((first_block, x.shape))
        return finish(runner, first_block, x)

    monkeypatch.setattr(block_runner.BlockRunner, "finish", finish_and_record)
    return runs
