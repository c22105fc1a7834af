"""Puts results into lines of text, or into data for JSON."""

import math
from typing import Any

import numpy as np

from nearkin.selection.audit import AuditResult
from nearkin.selection.dataset import Dataset
from nearkin.selection.importance import importance_lines
from nearkin.selection.leaks import leak_warnings
from nearkin.selection.repeats import copies_note
from nearkin.selection.scoring import OF_ONE_CLASS, positive_class
from nearkin.selection.tables import TestScore
from nearkin.selection.tuning import TuningResult
from nearkin.support.arrays import Array
from nearkin.support.labels import confusion_counts
from nearkin.tables.table import counted, listed

# A confusion matrix with more classes than this is unreadable in a terminal, and huge in JSON.
MOST_CLASSES_SHOWN = 30
MOST_CLASSES_IN_MATRIX = 2000


def _params(result: TuningResult) -> dict[str, Any]:
    """`best_params_`, in a form that JSON can hold and that the estimator takes back."""
    params = result.tuning.best_params()
    return params | {"p": "inf"} if params["p"] == math.inf else params


def _confusion(result: TuningResult) -> Array:
    return confusion_counts(result.truth, result.winners, len(result.data.labels.classes))


def _table_as_data(data: Dataset) -> dict[str, Any]:
    origin = data.table_origin
    return {
        "rows": len(origin.table.lines),
        "label": origin.schema.label,
        "features": [column.name for column in origin.schema.columns],
        "classes": [str(name) for name in data.labels.classes],
        "notes": origin.notes,
    }


def as_data(result: TuningResult, test: TestScore | None) -> dict[str, Any]:
    sizes, recalls = result.class_sizes, result.recalls
    data = _table_as_data(result.data) | {
        "params": _params(result),
        "accuracy": result.accuracy,
        "expected_accuracy": result.expected_accuracy.score,
        "expected_interval": result.expected_accuracy.interval,
        "baseline": sizes.max() / sizes.sum(),
        "accuracy_without_duplicates": result.accuracy if result.tuning.copies else None,
        "copies": result.tuning.copies,
        "held_out_rows": len(result.truth),
        "importances": result.importances,
        "recall": [None if math.isnan(recall) else recall for recall in recalls.tolist()],
        "confusion": _confusion(result).tolist() if len(sizes) <= MOST_CLASSES_IN_MATRIX else None,
        "leaks": result.tuning.leaks,
    }
    if scoring := result.tuning.options["scoring"]:
        data |= {
            "scoring": scoring,
            "expected_score": result.tuning.expected.score,
        }
    if test:
        data |= {f"test_{name}": value for name, value in test._asdict().items()}
    return data


def _table_as_lines(data: Dataset) -> list[str]:
    origin = data.table_origin
    sizes = (
        counted(len(origin.table.lines), "row"),
        counted(len(origin.schema.columns), "feature"),
    )
    classes = f"{len(data.labels.classes):,} classes in column {origin.schema.label!r}"
    return [", ".join([*sizes, classes]), *(f"Note: {note}" for note in origin.notes)]


def as_lines(result: TuningResult, test: TestScore | None) -> list[str]:
    params, tried = _params(result), len(result.tuning.candidates)
    params["scale"] = params["scale"] or "none"
    distance = "p = {p}, scale = {scale}"
    if result.tuning.winner.space.is_learned:
        distance = (
            f"a learned distance ({result.tuning.winner.space.kind}, penalty = {{penalty:g}})"
        )
    setting = ("n_neighbors = {n_neighbors}, weights = {weights}, " + distance).format(**params)
    return [
        *_table_as_lines(result.data),
        *(f"Note: in the test table, {note}" for note in (test.notes if test else [])),
        *copies_note(result.tuning),
        *leak_warnings(result.tuning),
        "",
        setting + f" (the best of {tried} settings)" * (tried > 1),
        *_scores(result),
        *(_test_scores(test) if test else []),
        *importance_lines(result.importances),
        "",
        *_by_class(result),
    ]


def _share(accuracy: float, rows: int) -> str:
    return f"{accuracy:.4f} ({round(accuracy * rows)} of {rows})"


def _scores(result: TuningResult) -> list[str]:
    (expected, (low, high)), sizes = result.expected_accuracy, result.class_sizes
    rows, commonest = sizes.sum(), str(result.data.labels.classes[sizes.argmax()])
    held_out = "Leave-group-out" if result.data.has_given_groups else "Leave-one-out"
    sample = " on a sample" if len(result.truth) < rows else ""
    lines = [
        f"{held_out} accuracy{sample}: {_share(result.accuracy, len(result.truth))}",
        f"Expected accuracy on new rows: {expected:.3f} (95% interval {low:.3f} to {high:.3f})",
        f"Baseline, always guessing {commonest!r}: {sizes.max() / rows:.3f}",
    ]
    score, (low, high) = result.tuning.expected
    figures, scoring = f"{score:.3f} ({low:.3f} to {high:.3f})", result.tuning.options["scoring"]
    if (baseline := result.weighted_baseline) is not None:
        lines.append(f"Expected accuracy by class weight: {figures}; baseline {baseline:.3f}")
    elif scoring not in (None, "accuracy"):
        classes, of = result.data.labels.classes, ""
        if scoring in OF_ONE_CLASS and len(classes) == 2:
            of = f" for {str(classes[positive_class(result.data.labels)])!r}"
        lines.append(f"Expected {scoring}{of}: {figures}")
    return lines


def _test_scores(test: TestScore) -> list[str]:
    lines = [f"Test accuracy: {_share(test.accuracy, test.rows)}"]
    if unseen := sum(test.unseen_labels.values()):
        lines.append(
            f"Warning: that leaves out {counted(unseen, 'test row')} whose label never occurs in "
            f"training ({listed(list(test.unseen_labels))}). Counted as errors, they make it "
            f"{test.accuracy * test.rows / (test.rows + unseen):.4f}."
        )
    return lines


def _by_class(result: TuningResult) -> list[str]:
    names = [_short(str(name)) for name in result.data.labels.classes]
    sizes, recalls = result.class_sizes, result.recalls
    is_many = len(names) > MOST_CLASSES_SHOWN
    shown = np.argsort(recalls, kind="stable")[:10] if is_many else np.arange(len(names))
    table = [[names[j], str(sizes[j]), f"{recalls[j]:.3f}".replace("nan", "-")] for j in shown]
    lines = _aligned([["class", "rows", "recall"], *table])
    if is_many:
        return ["The ten classes with the lowest recall (--json has all)", *lines]
    counts = [[name, *map(str, row)] for name, row in zip(names, _confusion(result), strict=True)]
    title = "Confusion matrix (true class down, predicted across)"
    return [*lines, "", title, *_aligned([["", *names], *counts])]


def _short(text: str) -> str:
    text = text.replace("\n", " ")
    return text if len(text) <= 40 else f"{text[:25]}...{text[-12:]}"


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in table]


def _suspects(data: Dataset, result: AuditResult, most: int | None = None) -> list[dict[str, Any]]:
    (classes, codes), lines = data.labels, data.table_origin.table.lines
    return [
        {
            "line": int(lines[row]),
            "label": str(classes[codes[row]]),
            "suggested": str(result.suggested[row]),
            "suspicion": float(result.suspicion[row]),
        }
        for row in result.suspects[:most]
    ]


def audit_as_data(data: Dataset, result: AuditResult) -> dict[str, Any]:
    return _table_as_data(data) | {"suspects": _suspects(data, result)}


def audit_as_lines(data: Dataset, result: AuditResult, top: int) -> list[str]:
    count = len(result.suspects)
    found = f"The neighbours of {counted(count, 'row')} vote against the label."
    more = f" These are the worst {top} (--top)." * (count > top)
    table = [
        [
            str(one["line"]),
            _short(one["label"]),
            _short(one["suggested"]),
            f"{one['suspicion']:.2f}",
        ]
        for one in _suspects(data, result, top)
    ]
    header = [data.table_origin.table.line_word.lower(), "label", "suggested", "suspicion"]
    return [
        *_table_as_lines(data),
        "",
        found + more,
        *(_aligned([header, *table]) if table else []),
    ]
