"""Puts results into lines of text, or into data for JSON."""

import json
import math
from typing import Any

import numpy as np

from nearkin.model.model import Model
from nearkin.model.tuning import Tuning
from nearkin.selection.audit import AuditResult
from nearkin.selection.dataset import Dataset
from nearkin.selection.importance import importance_lines
from nearkin.selection.leaks import leak_warnings
from nearkin.selection.repeats import copies_note
from nearkin.selection.scoring import OF_ONE_CLASS, Predictions, positive_class
from nearkin.selection.testing import TestScore
from nearkin.selection.tuning import TuningResult
from nearkin.support.arrays import Array
from nearkin.support.labels import confusion_counts
from nearkin.tables.table import counted, listed
from nearkin.voting.costs import best_constant

# A confusion matrix with more classes than this is unreadable in a terminal, and huge in JSON.
MOST_CLASSES_SHOWN = 30
MOST_CLASSES_IN_MATRIX = 2000

# The audit prints the cells of this many columns. Its JSON has up to the second number.
MOST_CELLS_SHOWN, MOST_CELLS_IN_DATA = 6, 100


def _params(tuning: Tuning) -> dict[str, Any]:
    """`best_params_`, in a form that JSON can hold and that the estimator takes back."""
    params = tuning.best_params()
    return params | {"p": "inf"} if params["p"] == math.inf else params


def _confusion(predictions: Predictions) -> Array:
    return confusion_counts(*predictions)


def _classes_as_data(predictions: Predictions) -> dict[str, Any]:
    scores = {
        name: [None if math.isnan(score) else score for score in scores.tolist()]
        for name, scores in predictions.by_class().items()
    }
    is_small = predictions.class_count <= MOST_CLASSES_IN_MATRIX
    return scores | {"confusion": _confusion(predictions).tolist() if is_small else None}


def _costs_as_data(tuning: Tuning) -> dict[str, Any]:
    if tuning.costs is None:
        return {}
    cost, low, high, baseline = tuning.costs.tolist()
    return {"expected_cost": cost, "expected_cost_interval": [low, high], "baseline_cost": baseline}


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
    sizes, accuracy = result.class_sizes, result.predictions.accuracy
    data = _table_as_data(result.data) | {
        "params": _params(result.tuning),
        "accuracy": accuracy,
        "expected_accuracy": result.expected_accuracy.score,
        "expected_interval": result.expected_accuracy.interval,
        "baseline": sizes.max() / sizes.sum(),
        "accuracy_without_duplicates": accuracy if result.tuning.copies else None,
        "copies": result.tuning.copies,
        "held_out_rows": len(result.truth),
        "importances": result.importances,
        **_classes_as_data(result.predictions),
        **_costs_as_data(result.tuning),
        "leaks": result.tuning.leaks,
    }
    if scoring := result.tuning.options["scoring"]:
        data |= {
            "scoring": scoring,
            "expected_score": result.tuning.expected.score,
        }
    if test:
        data |= {f"test_{name}": value for name, value in test_as_data(test).items()}
    return data


def test_as_data(test: TestScore) -> dict[str, Any]:
    data = {
        "accuracy": test.predictions.accuracy,
        "rows": len(test.predictions.truth),
        "unseen_labels": test.unseen_labels,
        "notes": test.notes,
        "repeats": test.repeats,
        **_classes_as_data(test.predictions),
    }
    data |= dict(zip(("scoring", "score"), test.scoring or (), strict=False))
    return data | dict(zip(("cost", "baseline_cost"), test.cost or (), strict=False))


def _table_as_lines(data: Dataset) -> list[str]:
    origin = data.table_origin
    sizes = (
        counted(len(origin.table.lines), "row"),
        counted(len(origin.schema.columns), "feature"),
    )
    classes = f"{len(data.labels.classes):,} classes in column {origin.schema.label!r}"
    return [", ".join([*sizes, classes]), *(f"Note: {note}" for note in origin.notes)]


def _setting(tuning: Tuning) -> str:
    params, tried = _params(tuning), len(tuning.candidates)
    params["scale"] = params["scale"] or "none"
    distance = "p = {p}, scale = {scale}"
    if (space := tuning.winner.space).is_learned:
        distance = f"a learned distance ({space.kind}"
        distance += ")" if space.penalty is None else f", penalty = {space.penalty:g})"
    elif space.metric != "minkowski":
        distance = "metric = {metric}, scale = {scale}"
    setting = ("n_neighbors = {n_neighbors}, weights = {weights}, " + distance).format(**params)
    return setting + f" (the best of {tried} settings)" * (tried > 1)


def as_lines(result: TuningResult, test: TestScore | None) -> list[str]:
    classes = result.data.labels.classes
    return [
        *_table_as_lines(result.data),
        *copies_note(result.tuning),
        *leak_warnings(result.tuning),
        "",
        _setting(result.tuning),
        *_costs(result.tuning, _cheapest_guess(result)),
        *_scores(result),
        *importance_lines(result.importances),
        "",
        *(test_as_lines(test, classes) if test else _by_class(result.predictions, classes)),
    ]


def _share(predictions: Predictions) -> str:
    accuracy, rows = predictions.accuracy, len(predictions.truth)
    return f"{accuracy:.4f} ({round(accuracy * rows)} of {rows})"


def _cheapest_guess(result: TuningResult) -> str:
    if result.cost is None:
        return ""
    return repr(str(result.data.labels.classes[best_constant(result.class_sizes, result.cost)[0]]))


def _costs(tuning: Tuning, guess: str) -> list[str]:
    if tuning.costs is None:
        return []
    expected, low, high, baseline = tuning.costs
    return [
        f"Expected cost of a new row: {expected:.4g} (95% interval {low:.3g} to {high:.3g})",
        f"Baseline cost, always guessing {guess}: {baseline:.4g}",
    ]


def _scores(result: TuningResult) -> list[str]:
    (expected, (low, high)), sizes = result.expected_accuracy, result.class_sizes
    rows, commonest = sizes.sum(), str(result.data.labels.classes[sizes.argmax()])
    held_out = "Leave-group-out" if result.data.has_given_groups else "Leave-one-out"
    held_out += " accuracy" + " on a sample" * bool(len(result.truth) < rows)
    held_out = held_out if result.data.times is None else "Accuracy on later rows"
    lines = [
        f"{held_out}: {_share(result.predictions)}",
        f"Expected accuracy on new rows: {expected:.3f} (95% interval {low:.3f} to {high:.3f})",
    ]
    if result.cost is None:  # A model that saves costs gives up accuracy on purpose.
        lines.append(f"Baseline, always guessing {commonest!r}: {sizes.max() / rows:.3f}")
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


def test_as_lines(test: TestScore, classes: Array) -> list[str]:
    predictions, rows = test.predictions, len(test.predictions.truth)
    lines = [f"Note: in the test table, {note}" for note in test.notes]
    if test.cost:
        lines.append(
            "Test cost of a row: {:.4g} (the best constant guess's: {:.4g})".format(*test.cost)
        )
    lines.append(f"Test accuracy: {_share(predictions)}")
    if test.scoring and test.scoring[0] != "accuracy":
        lines.append("Test {}: {:.4f}".format(*test.scoring))
    if unseen := sum(test.unseen_labels.values()):
        lines.append(
            f"Warning: that leaves out {counted(unseen, 'test row')} whose label never occurs in "
            f"training ({listed(list(test.unseen_labels))}). Counted as errors, they make it "
            f"{predictions.accuracy * rows / (rows + unseen):.4f}."
        )
    lines.append(f"Test rows that repeat a training row: {test.repeats:,} of {rows:,}")
    return [*lines, "", *_by_class(predictions, classes, "test rows")]


def _by_class(predictions: Predictions, classes: Array, heading: str = "rows") -> list[str]:
    names, scores = [_short(str(name)) for name in classes], predictions.by_class()
    is_many, sizes = len(names) > MOST_CLASSES_SHOWN, predictions.sizes
    shown = np.argsort(scores["recall"], kind="stable")[:10] if is_many else np.arange(len(names))
    table = [
        [names[j], str(sizes[j]), *(f"{one[j]:.3f}".replace("nan", "-") for one in scores.values())]
        for j in shown
    ]
    lines = _aligned([["class", heading, "recall", "precision", "F1"], *table])
    if is_many:
        return ["The ten classes with the lowest recall (--json has all)", *lines]
    counts = [
        [name, *map(str, row)] for name, row in zip(names, _confusion(predictions), strict=True)
    ]
    title = "Confusion matrix (true class down, predicted across)"
    return [*lines, "", title, *_aligned([["", *names], *counts])]


def model_as_data(model: Model) -> dict[str, Any]:
    assert model.schema is not None
    assert model.ids is not None
    data = {
        "rows": model.index.shape[0],
        "label": model.schema.label,
        "features": [column.name for column in model.schema.columns],
        "classes": [*map(str, model.classes)],
        "class_sizes": model.class_targets[0].class_sizes.tolist(),
        "id": model.ids.name,
        "notes": list(model.notes),
    }
    if not (tuning := model.tuning):
        return data
    return data | {
        "params": json.loads(json.dumps(_params(tuning), default=_as_plain)),
        "scoring": _score_name(tuning),
        "expected_score": tuning.expected.score,
        "expected_interval": tuning.expected.interval,
        "changed_rows": tuning.changed_rows or 0,
        "leaks": tuning.leaks,
        "importances": _importances(model),
        "cost": None if model.cost is None else model.cost.tolist(),
        **_costs_as_data(tuning),
    }


def _as_plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else repr(value)


def _score_name(tuning: Tuning) -> str:
    is_weighted = tuning.options.get("class_weight") is not None
    return tuning.options.get("scoring") or "accuracy" + " by class weight" * is_weighted


def _importances(model: Model) -> dict[str, float]:
    shares, schema = model.tuning and model.tuning.importances, model.schema
    is_by_column = schema and shares is not None and len(shares) == schema.spans[-1].stop
    return schema.sums_by_column(shares) if schema and shares is not None and is_by_column else {}


def model_as_lines(model: Model) -> list[str]:
    data, tuning, sizes = model_as_data(model), model.tuning, model.class_targets[0].class_sizes
    classes = [f"{name} ({size:,})" for name, size in zip(data["classes"], sizes, strict=True)]
    column = f" in column {data['label']!r}" * bool(data["label"])
    lines = [
        f"{counted(data['rows'], 'row')}, known by their {data['id']!r}",
        f"{counted(len(data['features']), 'feature')}: {listed(data['features'], 30)}",
        f"{len(classes):,} classes{column}: "
        + ", ".join(map(_short, classes[:MOST_CLASSES_SHOWN]))
        + ", ..." * (len(classes) > MOST_CLASSES_SHOWN),
        *(f"Note: {note}" for note in model.notes),
    ]
    if not tuning:
        assert model.vote is not None
        return [
            *lines,
            "",
            f"n_neighbors = {model.vote.n_neighbors}, chosen by hand, with no estimate",
        ]
    score, (low, high) = tuning.expected
    return [
        *lines,
        *leak_warnings(tuning),
        "",
        _setting(tuning),
        *_costs(tuning, "the cheapest class"),
        f"Expected {data['scoring']} on new rows: {score:.3f} "
        f"(95% interval {low:.3f} to {high:.3f})",
        *age_note(model),
        *importance_lines(data["importances"]),
    ]


def age_note(model: Model) -> list[str]:
    if not (model.tuning and model.tuning.changed_rows):
        return []
    return [
        f"Note: the estimate is older than the rows: it predates the adding or removing of "
        f"{counted(model.tuning.changed_rows, 'row')}. nearkin score checks it, and fit renews it."
    ]


def _short(text: str) -> str:
    text = text.replace("\n", " ")
    return text if len(text) <= 40 else f"{text[:25]}...{text[-12:]}"


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in table]


def _suspects(data: Dataset, result: AuditResult, most: int | None = None) -> list[dict[str, Any]]:
    (classes, codes), origin = data.labels, data.table_origin
    assert data.ids is not None
    names = [column.name for column in origin.schema.columns[:MOST_CELLS_IN_DATA]]
    rows = result.suspects[:most]
    return [
        {
            "line": int(origin.table.lines[row]),
            "id": name,
            "label": str(classes[codes[row]]),
            "suggested": str(result.suggested[row]),
            "suspicion": float(result.suspicion[row]),
            "cells": dict(zip(names, cells, strict=True)),
        }
        for row, name, cells in zip(
            rows, data.ids.values[rows].tolist(), _cells(data, rows, names), strict=True
        )
    ]


def _cells(data: Dataset, rows: Array, names: list[str]) -> list[list[str | None]]:
    found = data.table_origin.cells_of(rows, names)
    return [[None if cell is None else str(cell) for cell in cells] for cells in found]


def audit_as_data(data: Dataset, result: AuditResult) -> dict[str, Any]:
    return _table_as_data(data) | {"suspects": _suspects(data, result)}


def audit_as_lines(data: Dataset, result: AuditResult, top: int) -> list[str]:
    count = len(result.suspects)
    found = f"The neighbours of {counted(count, 'row')} vote against the label."
    more = f" These are the worst {top} (--top)." * (count > top)
    table = [
        [
            _short(str(one["id"])),
            _short(one["label"]),
            _short(one["suggested"]),
            f"{one['suspicion']:.2f}",
            *(_short(cell or "") for cell in list(one["cells"].values())[:MOST_CELLS_SHOWN]),
        ]
        for one in _suspects(data, result, top)
    ]
    assert data.ids is not None
    shown = [_short(one.name) for one in data.table_origin.schema.columns[:MOST_CELLS_SHOWN]]
    header = [data.ids.name, "label", "suggested", "suspicion", *shown]
    return [
        *_table_as_lines(data),
        "",
        found + more,
        *(_aligned([header, *table]) if table else []),
    ]
