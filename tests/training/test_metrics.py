"""What a loss returns beside its value, and what the default loss takes beside its tokens."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor.training.display.charts import ChartMaker
from jaxtutor.training.display.picture import saved_html
from jaxtutor.training.display.status import TrainingStatus
from tests.support import close
from tests.training.tiny import DATA, LINE, POINTS, squared_error, transformer


def with_slope(line, batch, training):
    return squared_error(line, batch), {"slope": line["slope"], "training": training}


def test_on_step_is_told_of_every_step_once_and_in_order(capsys):
    told = []
    options = {"optimizer": optax.sgd(0.01), "validation": [POINTS], "evaluate_every": 4}
    options |= {"on_step": lambda *step: told.append(step), "checkpoint_dir": "saved"}
    jt.train(LINE, [POINTS], 3, loss=squared_error, **options)
    run = jt.train(LINE, [POINTS], 9, loss=with_slope, **options)

    line, slopes = LINE, []
    for _ in range(9):
        slopes.append(line["slope"])
        line = jax.tree.map(lambda a, b: a - 0.01 * b, line, jax.grad(squared_error)(line, POINTS))
    assert np.isnan(run.metrics["slope"][:3]).all() and run.metrics["training"][3:] == [1] * 6
    close(run.metrics["slope"][3:], slopes[3:])
    assert run.validation_metrics == {"slope": pytest.approx(line["slope"]), "training": 0}

    assert [(step, numbers["loss"]) for step, numbers in told] == [*enumerate(run.losses, 1)]
    assert [step for step, numbers in told if "validation_loss" in numbers] == [3, 4, 8, 9]
    assert told[-1][1]["validation_slope"] == run.validation_metrics["slope"]
    assert ", slope " in capsys.readouterr().err


def test_a_logger_that_fails_loses_nothing():
    with pytest.raises(ZeroDivisionError) as failure:
        jt.train(LINE, [POINTS], 5, loss=squared_error, on_step=lambda *_: 1 / 0)
    assert len(failure.value.run.losses) == 1


def test_a_count_weighs_the_batches_of_an_evaluation():
    def mean_of_positives(model, batch):
        return jnp.mean(batch, where=batch > 0), {"count": (batch > 0).sum()}

    batches = [np.array([1.0, 2, 3]), np.array([10.0, 0, 0]), np.zeros(3)]
    assert jt.evaluate(LINE, batches, loss=mean_of_positives) == 4


@pytest.mark.parametrize(
    "aux, message", [([1.0], "a dict by name"), ({"logits": np.ones(3)}, r"'logits' as f64\[3\]")]
)
def test_anything_else_beside_the_value_is_named(aux, message):
    with pytest.raises(TypeError, match=message):
        jt.train(LINE, [POINTS], 1, loss=lambda line, _: (line["slope"], aux))


def test_each_metric_is_drawn_and_its_name_stays_text():
    status = TrainingStatus(3, "1 CPU device", "examples")
    status.add_steps([3.0, 2.0], {"<i>'hits'": [0.25, 0.5]})
    status.add_evaluation(2.5, {"<i>'hits'": 0.75})
    html = saved_html(status, ChartMaker().charts(status))
    assert "<i>" not in html and html.count("by step") == 2
    assert "training 0.500" in html and "validation 0.750" in html


def test_the_default_loss_scores_padded_texts_as_if_each_were_alone():
    model, texts = transformer(), [[3, 1, 4, 1, 5], [9, 2], [6, 5, 3]]

    def plain(model):
        losses = [
            -jax.nn.log_softmax(model(ids[:-1]))[np.arange(len(ids) - 1), ids[1:]] for ids in texts
        ]
        return jnp.concatenate(losses).mean()

    expected, gradient = jax.jit(jax.value_and_grad(plain))(model)
    right = np.array([text + [-100] * (5 - len(text)) for text in texts])
    for batch in (jt.pad(texts), {"tokens": right, "padding_mask": right >= 0}):
        close(jt.evaluate(model, [batch]), expected, atol=1e-5)
    run = jt.train(model, [jt.pad(texts)], 1, optimizer=optax.sgd(1.0), accumulate=3)
    close(run.model.embedding, model.embedding - gradient.embedding)


def test_validation_in_another_vocabulary_is_refused():
    other = jt.TextData.from_text("".join(map(chr, range(200, 250))) * 9)
    with pytest.raises(ValueError, match="tokenizer=data.tokenizer"):
        jt.train(transformer(), DATA, 1, validation=other)
