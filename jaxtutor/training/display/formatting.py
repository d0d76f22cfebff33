"""A run's numbers in words, the same in the progress bar, the live view and its picture."""

import itertools

from jaxtutor.training.display.status import Status

RECENT_STEPS = 20
SUMMARY_METRICS = 3  # a terminal has one line


def number(value: float) -> str:
    return f"{value:.3f}" if 0.1 <= abs(value) < 100 else short(value)


def short(value: float, digits: int = 3) -> str:
    """With no padding in an exponent, as in 2.5e-6."""
    return f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def count(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size * 0.9995:
            return short(value / size) + suffix
    return short(value)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def is_over(status: Status) -> bool:
    return status.phase in ("finished", "interrupted", "failed")


def recent(values: list[float]) -> str:
    """The mean of the latest steps' values."""
    # Early on the loss falls so fast that a long average would be out of date.
    latest = values[-min(RECENT_STEPS, 1 + len(values) // 10) :]
    return number(sum(latest) / len(latest)) if latest else ""


def last(by_step: dict[int, float]) -> str:
    return number(next(reversed(by_step.values()))) if by_step else ""


def figures(status: Status) -> dict[str, str]:
    """The headline figures by name. One that is not known is empty."""
    left = None if is_over(status) else status.seconds_left
    return {
        "loss": recent(status.losses),
        "validation": last(status.validation_losses),
        "rate": "" if status.rate is None else f"{count(status.rate)} {status.unit}/s",
        "left": "" if left is None else f"{duration(left)} left",
    }


def summary(status: Status) -> str:
    """As in "loss 2.012, val 2.104, 31.2k tokens/s, 28 s left"."""
    labels = {"loss": "loss ", "validation": "val "}
    parts = [labels.get(name, "") + text for name, text in figures(status).items() if text]
    metrics = itertools.islice(status.metrics.items(), SUMMARY_METRICS)
    named = [f"{_printable(name)} {recent(values)}" for name, values in metrics if values]
    return ", ".join([*parts[:1], *named, *parts[1:]])


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
