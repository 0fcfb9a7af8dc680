"""Renders a report as HTML, with no script and no external resource."""

import html
import math
from typing import Any

from .._messages import escape_controls
from .charts import Axis, Series, render_chart
from .content import ReportContent, Table

_MAX_SCORE_ROWS = 40
_MAX_DETAIL_ROWS = 30
_MAX_MATRIX_LABELS = 20
# The frequency among fewer predictions has a standard error of over 0.15.
_MIN_PLOTTED_COUNT = 10
# Okabe and Ito's palette, which readers with color blindness can tell apart.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")

# The rules are scoped and the colors translucent, since a notebook supplies the theme.
_STYLE = """
.ftrs-report { font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums;
  h2 { font-size: 16px; margin: 0 0 6px }
  p { margin: 6px 0; max-width: 52em }
  .note { font-size: 12.5px; opacity: .75; contain: inline-size; white-space: pre-line }
  .row { display: flex; flex-wrap: wrap; gap: 24px 48px; align-items: start; margin: 24px 0 }
  section { min-width: min(100%, 300px); max-width: 100%; overflow-x: auto }
  .metrics { gap: 10px; margin: 16px 0 }
  .metrics div { background: #8881; border-radius: 6px; padding: 8px 14px }
  .metrics b { display: block; font-size: 22px }
  .banner { border-left: 4px solid #888; background: #8881; padding: 8px 12px; max-width: none }
  .banner.loss { border-color: #d55e00 }
  .banner.gain { border-color: #009e73 }
  table { border-collapse: collapse; min-width: 100% }
  th, td { padding: 3px 10px; text-align: right; white-space: nowrap; vertical-align: top;
    border-bottom: 1px solid #8883; unicode-bidi: isolate }
  .text { text-align: left; white-space: normal; overflow-wrap: anywhere; min-width: 9em }
  .mistakes td:last-child { min-width: 22em }
  .scores td:first-child, .changes td:first-child { max-width: 26em }
  .scores tr:nth-last-child(-n + 2) { font-weight: 600 }
  .changes td:last-child { font-weight: 600 }
  .matrix { min-width: 0 }
  .matrix td, .matrix th { padding: 2px 6px; font-size: 12px; vertical-align: bottom }
  .matrix span { display: inline-block; max-inline-size: 13em; overflow: hidden;
    text-overflow: ellipsis; vertical-align: bottom; font-weight: 400 }
  .matrix thead span { writing-mode: vertical-rl }
  svg { display: block; width: 444px; max-width: 100%; font-size: 12px; fill: currentColor }
  polyline { fill: none; stroke-width: 2 }
  .grid { stroke: #8883 }
  .diagonal { stroke: #888; stroke-dasharray: 4 4 }
  .legend { contain: inline-size; overflow-wrap: anywhere }
  .legend span { display: inline-block; margin-right: 14px; padding-left: 5px;
    border-left: 12px solid }
  summary { cursor: pointer }
}
"""
_PAGE_START = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><title>Evaluation report</title></head>
<body style="max-width: 1120px; margin: 24px auto; padding: 0 16px; font-family: system-ui">
<h1>Evaluation report</h1>
"""


def _escape_text(text: str) -> str:
    return html.escape(escape_controls(text))


def _render_paragraph(text: str, css_class: str = "") -> str:
    return f'<p class="{css_class}">{_escape_text(text)}</p>' if text else ""


def _render_section(title: str, body: str, note: str = "") -> str:
    return f"<section><h2>{title}</h2>{body}{_render_paragraph(note, 'note')}</section>\n"


def _render_row(*sections: str) -> str:
    return f'<div class="row">{"".join(sections)}</div>' if any(sections) else ""


def _render_table(table: Table, css_class: str = "") -> str:
    if not table.rows:
        return ""
    attributes = [' class="text"' * (x in table.text_columns) for x in range(len(table.headers))]

    def render_cells(tag: str, cells: list[str]) -> str:
        pairs = zip(attributes, map(_escape_text, cells), strict=True)
        return f"<tr>{''.join(f'<{tag}{x}>{text}</{tag}>' for x, text in pairs)}</tr>\n"

    rows = "".join(render_cells("td", row) for row in table.rows)
    header = render_cells("th", table.headers)
    body = f'<table class="{css_class}"><thead>{header}</thead><tbody>{rows}</tbody></table>'
    return _render_section(table.title, body, table.note)


def _render_confusion_matrix(content: ReportContent) -> str:
    names = content.find_frequent_labels(_MAX_MATRIX_LABELS)
    counts = {(x["true"], x["predicted"]): x["count"] for x in content.report["confusion"]}
    headers = [f'<th title="{x}"><span>{x}</span></th>' for x in map(_escape_text, names)]
    rows = []
    for true, header in zip(names, headers, strict=True):
        cells, support = "", max(content.labels[true]["support"], 1)
        for predicted in names:
            count = counts.get((true, predicted), 0)
            color = f"{_COLORS[true != predicted]}{int(150 * min(count / support, 1) ** 0.5):02x}"
            cells += f'<td style="background:{color}">{count or ""}</td>'
        rows.append(f"<tr>{header}{cells}</tr>\n")
    table = (
        f'<table class="matrix"><thead><tr><th>true ↓ predicted →</th>{"".join(headers)}</tr>'
        f"</thead><tbody>{''.join(rows)}</tbody></table>"
    )
    is_partial = len(names) < len(content.labels)
    note = f"These are the {len(names)} labels with the most examples." * is_partial
    return _render_section("Confusion matrix", table, note) if names else ""


def _build_bin_series(color: str, bins: list[dict[str, Any]], number_format: str) -> Series:
    tooltips = [
        f"{x['count']:,} predictions: {x['predicted']:{number_format}} predicted, "
        f"{x['observed']:{number_format}} observed"
        for x in bins
    ]
    return Series(color, [(x["predicted"], x["observed"]) for x in bins], tooltips)


def _render_reliability(report: dict[str, Any]) -> str:
    curves = [("all labels", report["reliability"]), *report["label_reliability"].items()]
    lines, legend = [], ""
    for color, (name, bins) in zip(_COLORS, curves, strict=False):
        if bins := [x for x in bins if x["count"] >= _MIN_PLOTTED_COUNT]:
            lines.append(_build_bin_series(color, bins, ".0%"))
            legend += f'<span style="border-color:{color}">{_escape_text(name)}</span>'
    chart = render_chart(Axis("predicted probability"), Axis("fraction correct"), lines, True)
    note = (
        "Calibrated probabilities lie on the diagonal, and those below it are too high. Each point "
        f"is a tenth of the range, with at least {_MIN_PLOTTED_COUNT} predictions."
    )
    legend = f'<p class="legend">{legend}</p>' * (len(curves) > 1)
    return _render_section("Reliability diagram", chart + legend, note)


def _render_coverage(content: ReportContent, points: list[tuple[float, float]]) -> str:
    lowest = min(int(10 * min((y for _, y in points), default=0)), 9) / 10
    axes = Axis("coverage: fraction of texts that get a label"), Axis("precision", lowest)
    chart = render_chart(*axes, [Series(_COLORS[0], points)], False)
    sentences = ["A higher threshold on the top label leaves more texts unanswered."]
    if content.is_imbalanced:
        sentences.append("The labels are imbalanced, so a rare label's precision may be far lower.")
    note = "\n".join(sentences + content.describe_shared_thresholds())
    return _render_section("Precision against coverage", chart, note)


def _render_value_chart(bins: list[dict[str, Any]]) -> str:
    values = [x[key] for x in bins for key in ("predicted", "observed")] or [0]
    margin = max(0.05 * (max(values) - min(values)), 1e-3 * abs(values[0])) or 1
    limits = min(values) - margin, max(values) + margin
    if not bins or not math.isfinite(limits[1] - limits[0]):
        return ""
    axes = Axis("mean prediction", *limits, ".4g"), Axis("mean label", *limits, ".4g")
    chart = render_chart(*axes, [_build_bin_series(_COLORS[0], bins, ".4g")], True)
    note = "Each point is a tenth of the examples. Unbiased predictions lie on the diagonal."
    return _render_section("Labels against predictions", chart, note)


def _render_overview(content: ReportContent) -> str:
    report, metrics = content.report, content.list_metrics()
    if not content.is_regression:
        metrics[2:2] = [(f"{x.title()} F1", f"{report[x]['f1']:.3f}") for x in ("micro", "macro")]
    tiles = "".join(f"<div>{name}<b>{value}</b></div>" for name, value in metrics)
    comparison = report.get("comparison", {"has_significant_loss": False, "overall": {}})
    outcome = "loss" if comparison["has_significant_loss"] else comparison["overall"].get("outcome")
    return (
        f'<div class="row metrics">{tiles}</div>'
        + _render_paragraph(" · ".join(map(" ".join, content.list_rank_metrics())), "note")
        + _render_paragraph(content.describe_comparison(), f"banner {outcome}")
        + _render_paragraph(content.describe_calibration(), "banner")
    )


def render_fragment(
    content: ReportContent, coverage_points: list[tuple[float, float]], appendix: str = ""
) -> str:
    """Return the report as one element, for a notebook or a page."""
    parts = [_render_overview(content)]
    if content.is_regression:
        parts.append(_render_row(_render_value_chart(content.report["reliability"])))
    else:
        scores = content.build_score_table(content.find_frequent_labels(_MAX_SCORE_ROWS))
        confusions = _render_table(content.build_confusion_table())
        thresholds = _render_table(content.build_threshold_table(_MAX_DETAIL_ROWS))
        parts += [
            _render_row(_render_table(content.build_change_table(_MAX_DETAIL_ROWS), "changes")),
            _render_row(
                _render_reliability(content.report), _render_coverage(content, coverage_points)
            ),
            _render_row(_render_table(scores, "scores"), confusions),
            _render_row(thresholds, _render_confusion_matrix(content)),
        ]
    parts += [_render_row(_render_table(content.build_mistake_table(), "mistakes")), appendix]
    return f'<style>{_STYLE}</style><div class="ftrs-report">{"".join(parts)}</div>'


def render_page(content: ReportContent, coverage_points: list[tuple[float, float]]) -> str:
    """Return a complete document. Unlike the fragment, it has the scores of every label."""
    appendix = ""
    if len(content.labels) > _MAX_SCORE_ROWS:
        table = _render_row(_render_table(content.build_score_table(content.labels), "scores"))
        appendix = (
            f"<details><summary>All {len(content.labels):,} labels</summary>{table}</details>"
        )
    return f"{_PAGE_START}{render_fragment(content, coverage_points, appendix)}</body></html>\n"
