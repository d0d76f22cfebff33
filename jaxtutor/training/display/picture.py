"""What a run leaves in a notebook: plain HTML that needs no kernel and no script.

An untrusted notebook loses `<style>` and `<svg>`, and keeps inline styles and images. So each chart
is an image in a data URI, in colours that are readable on both light and dark.
"""

import base64
from html import escape

import numpy as np

from jaxtutor.training.display.formatting import figures, is_over, short, summary
from jaxtutor.training.display.frame import Chart, Frame, NormGrid
from jaxtutor.training.display.heatmap import heatmap, ramp
from jaxtutor.training.display.status import Status

WIDTH, HEIGHT = 540, 250
LEFT, RIGHT, TOP, BOTTOM = 48, 516, 8, 228  # the plot's edges
ROW = 17

_BLUE, _ORANGE, _GREY = "#2b87c8", "#d0741c", "#858585"
_PHASES = {"finished": "#12966b", "interrupted": "#b87a00", "failed": "#e0443a"}
_RULE = "1px solid rgba(136,136,136,0.35)"

# The next output holds the live view. Either that is showing, or it has nothing to show but an
# error about its lost kernel.
_STYLE = (
    "<style>.jp-OutputArea-child:has(.jt-picture):has(+* .jt-training),"
    ".jp-OutputArea-child:has(.jt-unfinished)+.jp-OutputArea-child:not(:has(.jt-training))"
    ":has(.jupyter-widgets){display:none!important}"
    ".jp-RenderedHTMLCommon:has(>.jt-picture){padding-right:0}"
    ".jt-picture summary{display:list-item;cursor:pointer}</style>"
)


def as_text(status: Status, frame: Frame) -> str:
    samples = [f"Sample at step {step:,}: {frame.prompt + text!r}" for step, text in frame.samples]
    return "\n".join([_headline(status), *samples[-1:]])


def as_html(status: Status, frame: Frame, css_class: str = "") -> str:
    panels = [_plot(frame.loss), _norms(frame), *map(_plot, frame.metrics)]
    charts = _div("display:flex;flex-wrap:wrap", *panels)
    classes = f"jt-picture mathjax_ignore tex2jax_ignore {css_class}"  # a sample may hold a $
    classes += " jt-unfinished" * (not is_over(status))
    style = f"border:{_RULE};border-radius:6px;font-size:12px;line-height:{ROW}px"
    inside = _STYLE + _header(status) + charts + _samples(frame)
    return f"<div class='{classes}' style='{style}'>{inside}</div>"


def _headline(status: Status) -> str:
    progress = f"{status.phase.capitalize()} at step {status.step:,} of {status.steps:,}"
    return ", ".join(filter(None, [progress, summary(status)])) + f" ({status.setup})"


def _div(style: str, *children: str) -> str:
    return f"<div style='{style}'>{''.join(children)}</div>"


def _tint(text: str, colour: str = _GREY) -> str:
    return f"<span style='color:{colour}'>{escape(text)}</span>"


def _image(uri: str, label: str, style: str) -> str:
    return f"<img src='{uri}' alt='{escape(label)}' style='display:block;margin:0;{style}'>"


def _line(*children: str) -> str:
    return _div("display:flex;flex-wrap:wrap;column-gap:14px;padding-bottom:6px", *children)


def _header(status: Status) -> str:
    phase = status.phase if is_over(status) else f"{status.phase} when this was drawn"
    facts = [f"step {status.step:,} of {status.steps:,}", figures(status)["rate"], status.setup]
    return _div(
        f"padding:10px 12px 4px;border-bottom:{_RULE};background-color:rgba(136,136,136,0.06)",
        _line(
            "<b style='font-size:14px'>Training</b>",
            _div("flex-grow:1", escape(" · ".join(filter(None, facts)))),
            _tint(f"● {phase}", _PHASES.get(status.phase, _GREY)),
        ),
    )


def _panel(*children: str) -> str:
    return _div("flex-grow:1;flex-basis:420px;min-width:0;padding:10px 12px", *children)


def _plot(chart: Chart) -> str:
    uri = f"data:image/svg+xml;base64,{base64.b64encode(_svg(chart).encode()).decode()}"
    training, validation = chart.latest_training, chart.latest_validation
    label = f"{chart.name} by step. The latest is {training or 'not known'}."
    return _panel(
        _line(
            f"<b>{escape(chart.name)}</b>",
            _tint(f"━ training {training}", _BLUE),
            _tint(f"● validation {validation}", _ORANGE) if validation else "",
            _tint("log scale") if chart.y.is_log else "",
        ),
        _image(uri, label, f"width:100%;max-width:{WIDTH + 100}px"),
    )


def _svg(chart: Chart) -> str:
    steps, low, high, smoothed = chart.training.T
    band = _points(chart, np.append(steps, steps[::-1]), np.append(high, low[::-1]))
    curve, held_out = _points(chart, steps, smoothed), _points(chart, *chart.validation.T)
    return (
        f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {HEIGHT}' fill='none' "
        f"stroke-linejoin='round' stroke-linecap='round'>{_axes(chart)}"
        f"<polygon points='{' '.join(band)}' fill='{_BLUE}' stroke='{_BLUE}' opacity='0.3'/>"
        f"{_curve(curve, _BLUE, curve[-1:])}{_curve(held_out, _ORANGE, held_out)}</svg>"
    )


def _points(chart: Chart, steps: np.ndarray, losses: np.ndarray) -> list[str]:
    kept = np.isfinite(losses)
    xs, ys = _x(chart, steps[kept]).tolist(), _y(chart, losses[kept]).tolist()
    return [f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True)]


def _x(chart: Chart, steps: np.ndarray | float) -> np.ndarray:
    return LEFT + (RIGHT - LEFT) * chart.x.place(steps)


def _y(chart: Chart, losses: np.ndarray | float) -> np.ndarray:
    return BOTTOM - (BOTTOM - TOP) * chart.y.place(losses)


def _curve(points: list[str], colour: str, dots: list[str]) -> str:
    return (
        f"<polyline points='{' '.join(points)}' stroke='{colour}' stroke-width='1.6'/>"
        f"<path d='{''.join(f'M{dot}h0' for dot in dots)}' stroke='{colour}' stroke-width='5'/>"
    )


def _axes(chart: Chart) -> str:
    xs = [(f"{_x(chart, step):.1f}", label) for step, label in chart.x.ticks]
    ys = [(f"{_y(chart, loss):.1f}", label) for loss, label in chart.y.ticks]
    lines = [f"M{LEFT},{y}H{RIGHT}" for y, _ in [*ys, (BOTTOM, "")]]
    lines += [f"M{x},{BOTTOM}v4" for x, _ in xs]
    labels = [f"<text x='{x}' y='{BOTTOM + 16}' text-anchor='middle'>{it}</text>" for x, it in xs]
    labels += [f"<text x='{LEFT - 6}' y='{y}' dy='4' text-anchor='end'>{it}</text>" for y, it in ys]
    return (
        f"<path d='{''.join(lines)}' stroke='{_GREY}' opacity='0.3'/>"
        f"<g fill='{_GREY}' font-family='system-ui,sans-serif' font-size='11'>"
        f"<text y='{BOTTOM + 16}'>step</text>{''.join(labels)}</g>"
    )


def _norms(frame: Frame) -> str:
    if not frame.norms:
        return ""
    first, last = frame.norm_steps[0], frame.norm_steps[-1]
    names = _column("max-width:34%", ["layer", *frame.layers])
    maps = [_norm_map(kind, grid) for kind, grid in frame.norms.items()]
    return _panel(
        _line("<b>Norms by layer</b>", _tint(f"steps {first:,} to {last:,}, log scale")),
        _div(
            f"max-height:{HEIGHT}px;overflow-y:auto",
            _div("display:flex;column-gap:8px", names, *maps),
        ),
    )


def _column(style: str, lines: list[str]) -> str:
    """The first line is a heading."""
    heading, *rest = (" ".join(line.split()) for line in lines)
    body = "<br>".join([_tint(heading), *map(escape, rest)])
    return _div(f"white-space:nowrap;overflow:hidden;text-overflow:ellipsis;{style}", body)


def _norm_map(kind: str, grid: NormGrid) -> str:
    key = _div(
        f"display:flex;align-items:center;column-gap:4px;height:{ROW}px;white-space:nowrap",
        _div("flex-grow:1", kind),
        _div("font-size:10px", _tint(short(grid.axis.low))),
        _image(ramp(), "to", "width:28px;height:7px"),
        _div("font-size:10px", _tint(short(grid.axis.high))),
    )
    image = _image(
        heatmap(grid.values, grid.axis, zoom=6),  # a browser blurs a small image as it enlarges it
        f"Each layer's {kind} norm over time",
        f"width:100%;height:{ROW * len(grid.values)}px",
    )
    latest = _column("width:62px", ["latest", *map(short, grid.values[:, -1].tolist())])
    return _div("flex-grow:1;flex-basis:0", key, image) + latest


def _samples(frame: Frame) -> str:
    if not frame.samples:
        return ""
    *earlier, latest = (_sample(frame.prompt, step, text) for step, text in frame.samples)
    more = f"<summary>{_tint('Earlier samples')}</summary>{''.join(reversed(earlier))}"
    return _div(
        f"padding:10px 12px;border-top:{_RULE}",
        latest,
        f"<details>{more}</details>" * bool(earlier),
    )


def _sample(prompt: str, step: int, text: str) -> str:
    mark = f"<b style='background-color:rgba(43,135,200,0.2)'>{escape(prompt)}</b>"
    style = "font-family:monospace;white-space:pre-wrap;word-wrap:break-word;overflow-y:auto"
    return _line("<b>Sample</b>", _tint(f"step {step:,}")) + _div(
        f"{style};max-height:{8 * ROW}px;margin-bottom:6px", mark, escape(text)
    )
