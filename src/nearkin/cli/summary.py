"""Puts results into lines of text, or into data for JSON."""

import json
import math
from typing import Any

import numpy as np

from nearkin.model.model import Model
from nearkin.model.tuning import Tuning
from nearkin.selection.audit import AuditResult
from nearkin.selection.dataset import Dataset
from nearkin.selection.each_k import ScoresByK, top_accuracy
from nearkin.selection.errors import Errors
from nearkin.selection.importance import importance_lines
from nearkin.selection.leaks import leak_warnings
from nearkin.selection.repeats import copies_note
from nearkin.selection.results import ClassifierResult, RegressorResult, TuningResult
from nearkin.selection.scoring import OF_ONE_CLASS, Predictions, positive_class
from nearkin.selection.testing import ClassScore, TestScore
from nearkin.support.arrays import Array
from nearkin.support.frames import amount
from nearkin.support.labels import confusion_counts
from nearkin.tables.table import counted, listed
from nearkin.voting.costs import best_constant
from nearkin.voting.weights import Softmax

# A confusion matrix with more classes than this is unreadable in a terminal, and huge in JSON.
MOST_CLASSES_SHOWN = 30
MOST_CLASSES_IN_MATRIX = 2000
WIDEST_MATRIX = 160  # In characters.

# The audit prints the cells of this many columns. Its JSON has up to the second number.
MOST_CELLS_SHOWN, MOST_CELLS_IN_DATA = 6, 100


def _params(tuning: Tuning) -> dict[str, Any]:
    """`best_params_`, in a form that JSON can hold and that the estimator takes back."""
    params = tuning.best_params()
    params |= {"weights": str(params["weights"])} if isinstance(params["weights"], Softmax) else {}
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
        **({} if data.is_numeric else {"classes": [str(name) for name in data.labels.classes]}),
        "notes": origin.notes,
    }


def _errors_as_data(tuning: Tuning) -> dict[str, Any]:
    if tuning.errors is None:
        return {}
    r2, r2_low, r2_high, error, low, high, baseline = tuning.errors.tolist()
    return {
        "expected_r2": r2,
        "expected_r2_interval": [r2_low, r2_high],
        "expected_error": error,
        "expected_error_interval": [low, high],
        "baseline_error": baseline,
    }


def as_data(result: TuningResult, test: TestScore | None) -> dict[str, Any]:
    data = _table_as_data(result.data) | {"params": _params(result.tuning)}
    if isinstance(result, ClassifierResult):
        data |= _accuracy_as_data(result)
    elif isinstance(result, RegressorResult):
        data |= result.errors._asdict() | _errors_as_data(result.tuning)
    data |= {
        "copies": result.tuning.copies,
        "held_out_rows": len(result.truth),
        "importances": result.importances,
        "leaks": result.tuning.leaks,
    }
    if scoring := result.tuning.options["scoring"]:
        data |= {"scoring": scoring, "expected_score": result.tuning.expected.score}
    if test:
        data |= {f"test_{name}": value for name, value in test_as_data(test).items()}
    return data


def _accuracy_as_data(result: ClassifierResult) -> dict[str, Any]:
    sizes, accuracy = result.class_sizes, result.predictions.accuracy
    return {
        "accuracy": accuracy,
        "top_5_accuracy": top_accuracy(result.outcome),
        "expected_accuracy": result.expected_accuracy.score,
        "expected_interval": result.expected_accuracy.interval,
        "baseline": sizes.max() / sizes.sum(),
        "accuracy_without_duplicates": accuracy if result.tuning.copies else None,
        **_classes_as_data(result.predictions),
        **_costs_as_data(result.tuning),
    }


def test_as_data(test: TestScore) -> dict[str, Any]:
    data: dict[str, Any]
    if isinstance(found := test.found, Errors):
        data = found._asdict()
    else:
        data = {"accuracy": found.predictions.accuracy, "top_5_accuracy": found.top_accuracy}
        data |= _classes_as_data(found.predictions) | {"unseen_labels": test.unseen_labels}
        data |= dict(zip(("cost", "baseline_cost"), found.cost or (), strict=False))
    data |= {"rows": test.row_count, "notes": test.notes, "repeats": test.repeats}
    data |= dict(zip(("scoring", "score"), test.scoring or (), strict=False))
    return data | ({"by_k": test.by_k.to_frame().to_dicts()} if test.by_k else {})


def _table_as_lines(data: Dataset) -> list[str]:
    origin, label = data.table_origin, f"in column {data.table_origin.schema.label!r}"
    parts = [
        counted(len(origin.table.lines), "row"),
        counted(origin.schema.feature_count, "feature"),
        f"a number {label}" if data.is_numeric else f"{len(data.labels.classes):,} classes {label}",
    ]
    return [", ".join(parts), *(f"Note: {note}" for note in origin.notes)]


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
    lines = [
        *_table_as_lines(result.data),
        *copies_note(result.tuning),
        *leak_warnings(result.tuning),
        "",
        _setting(result.tuning),
    ]
    classes, last = None, []
    if isinstance(result, ClassifierResult):
        lines += [*_costs(result.tuning, _cheapest_guess(result)), *_scores(result)]
        classes = result.data.labels.classes
        last = _by_class(result.predictions, classes)
    elif isinstance(result, RegressorResult):
        lines.append(f"{_held_out_score(result, 'R2')}: {_both_errors(result.errors)}")
        lines += _expected_errors(result.tuning)
    last = test_as_lines(test, classes) if test else last
    return [*lines, *importance_lines(result.importances), *[""] * bool(last), *last]


def _both_errors(errors: Errors) -> str:
    return f"{errors.r2:.4f}, with a mean absolute error of {amount(errors.mean_absolute_error)}"


def _expected_errors(tuning: Tuning) -> list[str]:
    assert tuning.errors is not None
    r2, r2_low, r2_high = tuning.errors[:3]
    error, low, high, baseline = map(amount, tuning.errors[3:])
    lines = [
        f"Expected R2 on new rows: {r2:.3f} (95% interval {r2_low:.3f} to {r2_high:.3f})",
        f"Expected mean absolute error: {error} (95% interval {low} to {high})",
        f"Baseline, always guessing the mean: an R2 of 0, and an error of {baseline}",
    ]
    if (scoring := tuning.options["scoring"]) not in (None, "r2", "neg_mean_absolute_error"):
        score, low, high = map(amount, (tuning.expected.score, *tuning.expected.interval))
        lines.append(f"Expected {scoring}: {score} ({low} to {high})")
    return lines


def _held_out_score(result: TuningResult, name: str) -> str:
    if result.data.times is not None:
        return f"{name[:1].upper()}{name[1:]} on later rows"
    method = "Leave-group-out" if result.data.has_given_groups else "Leave-one-out"
    return f"{method} {name}" + " on a sample" * (len(result.truth) < len(result.data.rows))


def _top(accuracy: float | None) -> str:
    return "" if accuracy is None else f", top-5 {accuracy:.4f}"


def _share(predictions: Predictions) -> str:
    accuracy, rows = predictions.accuracy, len(predictions.truth)
    return f"{accuracy:.4f} ({round(accuracy * rows)} of {rows})"


def _cheapest_guess(result: ClassifierResult) -> str:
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


def _scores(result: ClassifierResult) -> list[str]:
    (expected, (low, high)), sizes = result.expected_accuracy, result.class_sizes
    rows, commonest = sizes.sum(), str(result.data.labels.classes[sizes.argmax()])
    lines = [
        f"{_held_out_score(result, 'accuracy')}: {_share(result.predictions)}"
        + _top(top_accuracy(result.outcome)),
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


def test_as_lines(test: TestScore, classes: Array | None) -> list[str]:
    lines, by_class = [f"Note: in the test table, {note}" for note in test.notes], []
    if isinstance(found := test.found, Errors):
        lines.append(
            f"Test R2: {_both_errors(found)} (guessing the mean: {amount(found.baseline_error)})"
        )
    else:
        assert classes is not None
        lines += _test_accuracy(test, found)
        by_class = ["", *_by_class(found.predictions, classes, "test rows")]
    if test.scoring and test.scoring[0] not in ("accuracy", "r2"):
        lines.append("Test {}: {:.4f}".format(*test.scoring))
    lines.append(f"Test rows that repeat a training row: {test.repeats:,} of {test.row_count:,}")
    return lines + (_by_k(test.by_k) if test.by_k else []) + by_class


def _by_k(found: ScoresByK) -> list[str]:
    names = {"accuracy": "top-1", "top_5_accuracy": "top-5", "r2": "R2"}
    header = ["k", *(names.get(name, "mean absolute error") for name in found.scores)]
    columns = [
        [f"{x:.4f}" if name in names else amount(x) for x in one]
        for name, one in found.scores.items()
    ]
    rows = map(list, zip(map(str, found.n_neighbors), *columns, strict=True))
    return ["", "Test scores for each k", *_aligned([header, *rows])]


def _test_accuracy(test: TestScore, found: ClassScore) -> list[str]:
    predictions, rows, lines = found.predictions, test.row_count, []
    if found.cost:
        lines.append(
            "Test cost of a row: {:.4g} (the best constant guess's: {:.4g})".format(*found.cost)
        )
    lines.append(f"Test accuracy: {_share(predictions)}{_top(found.top_accuracy)}")
    if unseen := sum(test.unseen_labels.values()):
        lines.append(
            f"Warning: that leaves out {counted(unseen, 'test row')} whose label never occurs in "
            f"training ({listed(list(test.unseen_labels))}). Counted as errors, they make it "
            f"{predictions.accuracy * rows / (rows + unseen):.4f}."
        )
    return lines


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
    matrix = _aligned([["", *names], *counts])
    if len(matrix[0]) > WIDEST_MATRIX:
        return [*lines, "", *_commonest_mistakes(_confusion(predictions), names)]
    return [*lines, "", "Confusion matrix (true class down, predicted across)", *matrix]


def _commonest_mistakes(counts: Array, names: list[str]) -> list[str]:
    mistakes = counts * (1 - np.eye(len(names), dtype=int))
    cells = zip(
        *np.unravel_index(np.argsort(-mistakes, axis=None, kind="stable")[:10], counts.shape),
        strict=True,
    )
    table = [[names[i], names[j], str(mistakes[i, j])] for i, j in cells if mistakes[i, j]]
    header = ["true class", "predicted", "rows"]
    return ["The commonest mistakes (--json has the whole matrix)", *_aligned([header, *table])]


def model_as_data(model: Model) -> dict[str, Any]:
    assert model.schema is not None
    assert model.ids is not None
    data = {
        "rows": model.index.shape[0],
        "label": model.schema.label,
        "features": [column.name for column in model.schema.columns],
        "id": model.ids.name,
        "notes": list(model.notes),
    }
    if not model.is_regressor:
        sizes = model.class_targets[0].class_sizes.tolist()
        data |= {"classes": [*map(str, model.classes)], "class_sizes": sizes}
    if not (tuning := model.tuning):
        return data
    return data | {
        "params": json.loads(json.dumps(_params(tuning), default=_as_plain)),
        "scoring": tuning.score_name,
        "expected_score": tuning.expected.score,
        "expected_interval": tuning.expected.interval,
        "changed_rows": tuning.changed_rows or 0,
        "leaks": tuning.leaks,
        "importances": _importances(model),
        "cost": None if model.cost is None else model.cost.tolist(),
        **_costs_as_data(tuning),
        **_errors_as_data(tuning),
    }


def _as_plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else repr(value)


def _importances(model: Model) -> dict[str, float]:
    shares, schema = model.tuning and model.tuning.importances, model.schema
    is_by_column = schema and shares is not None and len(shares) == schema.spans[-1].stop
    return schema.sums_by_column(shares) if schema and shares is not None and is_by_column else {}


def _label_line(data: dict[str, Any]) -> str:
    column = f" in column {data['label']!r}" * bool(data["label"])
    if "classes" not in data:
        return f"It predicts a number{column}"
    pairs = zip(data["classes"], data["class_sizes"], strict=True)
    classes = [_short(f"{name} ({size:,})") for name, size in pairs]
    more = ", ..." * (len(classes) > MOST_CLASSES_SHOWN)
    return f"{len(classes):,} classes{column}: {', '.join(classes[:MOST_CLASSES_SHOWN])}{more}"


def model_as_lines(model: Model) -> list[str]:
    data, tuning = model_as_data(model), model.tuning
    lines = [
        f"{counted(data['rows'], 'row')}, known by their {data['id']!r}",
        f"{counted(len(data['features']), 'column')}: {listed(data['features'], 30)}",
        _label_line(data),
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
    figures = f"{score:.3f} (95% interval {low:.3f} to {high:.3f})"
    expected = f"Expected {data['scoring']} on new rows: {figures}"
    return [
        *lines,
        *leak_warnings(tuning),
        "",
        _setting(tuning),
        *_costs(tuning, "the cheapest class"),
        *(_expected_errors(tuning) if model.is_regressor else [expected]),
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
    names = origin.schema.cell_names[:MOST_CELLS_IN_DATA]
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
    found = data.table_origin.cells_of(rows, names) if names else [()] * len(rows)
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
    shown = [*map(_short, data.table_origin.schema.cell_names[:MOST_CELLS_SHOWN])]
    header = [data.ids.name, "label", "suggested", "suspicion", *shown]
    return [
        *_table_as_lines(data),
        "",
        found + more,
        *(_aligned([header, *table]) if table else []),
    ]
