"""Format an evaluation report as a terminal summary, and as an HTML page with tables and plots."""

import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

SPLITS = {"random": "Random 75/25, five times", "claims": "Unseen claims", "events": "Unseen events"}
TASKS = {"rumour": "Rumour or not", "false": "False or true"}
METHODS = {"svm": "SVM", "hgat": "HGAT alone", "random": "Random queries", "entropy": "Entropy", "selector": "AA-HGNN"}
METRIC_NAMES = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "macro_f1": "Macro-F1",
    "auc": "AUC",
    "brier": "Brier",
    "ece": "Calibration error",
}

# A placeholder for the page's text color, so that plots work in light and dark themes.
_TEXT_COLOR = "#010203"
_BLUE, _ORANGE = "#3b82d6", "#d9822b"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _TEXT_COLOR),
}


def format_metric(metric: Mapping[str, float | None] | None) -> str:
    if metric is None:
        return "n/a"
    return f"{metric['mean']:.3f}" + ("" if metric["sd"] is None else f" ± {metric['sd']:.3f}")


def format_summary(report: Mapping[str, Any]) -> str:
    names = ("accuracy", "f1", "macro_f1", "auc", "auc_within_events")
    lines = [f"{'split':<8}{'task':<8}" + "".join(f"{name:<16}" for name in names)]
    for experiment in report["experiments"]:
        for task, result in experiment["tasks"].items():
            lines.append(
                f"{experiment['split']:<8}{task:<8}"
                + "".join(f"{format_metric(result['figures'][name]):<16}" for name in names)
            )
    return "\n".join(line.rstrip() for line in lines)


def format_active_learning_summary(report: Mapping[str, Any]) -> str:
    lines = [f"{'method':<16}{'accuracy':<16}f1"]
    lines += [
        f"{METHODS[name]:<16}{format_metric(result['accuracy']):<16}{format_metric(result['f1'])}"
        for name, result in report["methods"].items()
    ]
    return "\n".join(lines)


def render_report(report: Mapping[str, Any], template: str = "page.html") -> str:
    """Render `report` as HTML. For an AA-HGNN report, pass "active.html" as `template`."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "format_metric": format_metric,
        "plot_by_replies": _create_plot_filter(_draw_by_replies),
        "plot_calibration": _create_plot_filter(_draw_calibration),
        "plot_accuracy_by_labels": _create_plot_filter(_draw_accuracy_by_labels),
    }
    return environment.get_template(template).render(
        report=report, splits=SPLITS, tasks=TASKS, metric_names=METRIC_NAMES, methods=METHODS
    )


def _create_plot_filter(draw: Callable[[Axes, Any], None]) -> Callable[[Any], Markup]:
    """Wrap `draw` as an SVG filter. Plots contain only numbers and constant labels, so the markup is safe."""

    def render_svg(data: Any) -> Markup:
        with matplotlib.rc_context(_STYLE):
            figure, output = Figure((4.6, 3.1), layout="constrained"), io.StringIO()
            draw(figure.subplots(), data)
            figure.savefig(output, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
        markup = output.getvalue()
        return Markup(markup[markup.index("<svg") :].replace(_TEXT_COLOR, "currentColor"))

    return render_svg


def _draw_by_replies(axes: Axes, stages: Mapping[str, Any]) -> None:
    for name, color, marker in (("accuracy", _BLUE, "o"), ("auc", _ORANGE, "s")):
        values = [stage[name] or {"mean": float("nan"), "sd": None} for stage in stages.values()]
        means, deviations = [value["mean"] for value in values], [value["sd"] or 0 for value in values]
        axes.errorbar(list(stages), means, deviations, color=color, marker=marker, capsize=3, label=METRIC_NAMES[name])
    axes.set(xlabel="Replies read", ylim=(min(0.5, axes.get_ylim()[0]), 1))
    axes.legend()


def _draw_accuracy_by_labels(axes: Axes, curves: Mapping[str, Mapping[int, float]]) -> None:
    for (name, curve), color, marker in zip(curves.items(), (_BLUE, _ORANGE, _TEXT_COLOR), "os^", strict=True):
        axes.plot(list(curve), list(curve.values()), color=color, marker=marker, label=METHODS[name])
    axes.set(xlabel="Labels", ylabel="Accuracy")
    axes.legend()


def _draw_calibration(axes: Axes, bins: list[dict[str, float]]) -> None:
    max_count = max(row["stories"] for row in bins)
    predicted, observed = ([row[name] for row in bins] for name in ("said", "found"))
    axes.plot([0, 1], [0, 1], color=_TEXT_COLOR, linestyle=":", linewidth=1)
    axes.plot(predicted, observed, color=_BLUE, linewidth=1)
    axes.scatter(
        predicted, observed, [8 + 150 * row["stories"] / max_count for row in bins], color=_BLUE, clip_on=False
    )
    axes.set(xlabel="Probability given", ylabel="Share that were so", xlim=(0, 1), ylim=(0, 1))
