"""Writes a run's numbers as short text, for the progress bar and for the picture.

A function that describes a number which is not known yet returns an empty string.
"""

import itertools
import math

from jaxtutor.training.display.status import TrainingStatus

_MOST_STEPS_AVERAGED = 20
_MOST_METRICS_IN_SUMMARY = 3  # a terminal has only one line for them
_SUFFIXES = {"B": 1e9, "M": 1e6, "k": 1e3}


def loss_text(value: float) -> str:
    """Writes a loss or a metric, with three decimals unless it is very small or very large."""
    return f"{value:.3f}" if 0.1 <= abs(value) < 100 else short_number(value)


def short_number(value: float, digits: int = 3) -> str:
    """Writes a number to some significant digits, with a short exponent as in 2.5e-6."""
    return f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def count_text(value: float) -> str:
    """Writes a large number with a suffix, as in 31.2k."""
    for suffix, size in _SUFFIXES.items():
        if value >= size * 0.9995:  # anything above this rounds to 1.00 of the size
            return short_number(value / size) + suffix
    return short_number(value)


def recent_mean_text(values: list[float]) -> str:
    """Writes the mean of the last few steps' values."""
    if not values:
        return ""
    # Early in a run the loss falls so fast that a long average would be out of date.
    count = min(_MOST_STEPS_AVERAGED, 1 + len(values) // 10)
    return loss_text(sum(values[-count:]) / count)


def latest_text(by_step: dict[int, float]) -> str:
    """Writes the value of the latest evaluation."""
    return loss_text(next(reversed(by_step.values()))) if by_step else ""


def rate_text(status: TrainingStatus) -> str:
    """Writes a run's speed, as in "31.2k tokens/s"."""
    return "" if status.rate is None else f"{count_text(status.rate)} {status.unit}/s"


def time_left_text(status: TrainingStatus) -> str:
    """Writes how long a run has left, as in "1 min 15 s left"."""
    if status.has_ended or status.seconds_left is None:
        return ""
    minutes, seconds = divmod(round(status.seconds_left), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min left"
    if minutes:
        return f"{minutes} min {seconds} s left"
    return f"{seconds} s left"


def setup_text(status: TrainingStatus) -> str:
    """Writes where and how a run's steps are computed, and the step at which it was resumed."""
    if status.resumed_at:
        return f"{status.setup}, resumed at step {status.resumed_at:,}"
    return status.setup


def divergence_text(status: TrainingStatus) -> str:
    """Writes where a run met NaN or inf, as in "the loss is nan at step 3"."""
    if status.divergence is None:
        return ""
    step, loss = status.divergence
    what = "the update is not finite" if math.isfinite(loss) else f"the loss is {loss}"
    return f"{what} at step {step:,}"


def one_line_summary(status: TrainingStatus) -> str:
    """Writes a run's main numbers, as in "loss 2.012, val 2.104, 31.2k tokens/s, 28 s left"."""
    facts = []
    if status.losses:
        facts.append(f"loss {recent_mean_text(status.losses)}")
    for name, values in itertools.islice(status.metrics.items(), _MOST_METRICS_IN_SUMMARY):
        if values:
            facts.append(f"{_printable(name)} {recent_mean_text(values)}")
    if status.validation_losses:
        facts.append(f"val {latest_text(status.validation_losses)}")
    facts += [rate_text(status), time_left_text(status), divergence_text(status)]
    return ", ".join(fact for fact in facts if fact)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
