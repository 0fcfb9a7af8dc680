"""Renders a report for a terminal."""

from textwrap import fill
from unicodedata import east_asian_width

from .._messages import escape_controls
from .content import ReportContent, Table

_MAX_SCORE_ROWS = 50
_MAX_DETAIL_ROWS = 20
_LINE_WIDTH = 100


def _escape_cell(text: str) -> str:
    return escape_controls(text).replace("\n", "\\n")


def _get_display_width(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)


def _render_table(table: Table) -> str:
    if not table.rows:
        return ""
    rows = [list(map(_escape_cell, row)) for row in (table.headers, *table.rows)]
    widths = [max(map(_get_display_width, column)) for column in zip(*rows, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - _get_display_width(cell))
        return cell + padding if index in table.text_columns else padding + cell

    lines = ["   ".join(pad_cell(*x) for x in enumerate(row)).rstrip() for row in rows]
    return "\n".join([f"{table.title}:", *lines, fill(table.note, _LINE_WIDTH)]).rstrip()


def _render_mistakes(table: Table) -> str:
    lines = [
        _escape_cell(f"  line {line}: {true} -> {predicted} ({size}): {text}")
        for true, predicted, size, line, text in table.rows
    ]
    return "\n".join([f"{table.title}:", *lines]) if lines else ""


def render_text(content: ReportContent) -> str:
    metrics = (
        ", ".join(map(" ".join, content.list_metrics())),
        "  ".join(map(" ".join, content.list_rank_metrics())),
        *content.describe_shared_thresholds(),
        fill(content.describe_calibration(), _LINE_WIDTH),
    )
    sections = ["\n".join(filter(None, metrics))]
    if not content.is_regression:
        scores = content.build_score_table(content.find_frequent_labels(_MAX_SCORE_ROWS))
        sections.append(_render_table(scores))
        if content.is_imbalanced:
            sections.append(_render_table(content.build_threshold_table(_MAX_DETAIL_ROWS)))
        sections.append(_render_table(content.build_confusion_table()))
    sections += [
        _render_mistakes(content.build_mistake_table()),
        _render_table(content.build_change_table(_MAX_DETAIL_ROWS)),
        fill(content.describe_comparison(), _LINE_WIDTH),
    ]
    return "\n\n".join(filter(None, sections))
