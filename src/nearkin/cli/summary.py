"""Puts results into lines of text, or into data for JSON."""

import math
from typing import Any

import numpy as np

from nearkin.jobs.auditing import Suspect
from nearkin.jobs.dataset import Dataset
from nearkin.jobs.testing import TestResult
from nearkin.jobs.training import SCALES, Training
from nearkin.support.arrays import Array
from nearkin.support.labels import confusion_counts
from nearkin.tables.table import counted, listed

# A confusion matrix with more classes than this is unreadable in a terminal, and huge in JSON.
MOST_CLASSES_SHOWN = 30
MOST_CLASSES_IN_MATRIX = 2000


def _params(training: Training) -> dict[str, Any]:
    space, weights, k = training.setting
    scale = next(name for name, value in SCALES.items() if (value is None) == (space.scale is None))
    params = {"n_neighbors": k, "p": "inf" if space.p == math.inf else space.p, "weights": weights}
    return (
        params
        | {"scale": scale}
        | ({"learn_metric": space.is_learned} if training.wishes.learn_metric else {})
    )


def _confusion(training: Training) -> Array:
    classes, codes = training.dataset.data.labels
    return confusion_counts(codes, training.winners, len(classes))


def _sizes_and_recalls(training: Training) -> tuple[Array, Array]:
    codes = training.dataset.data.labels.codes
    return np.bincount(codes), np.bincount(codes, codes == training.winners) / np.bincount(codes)


def _table_as_data(dataset: Dataset) -> dict[str, Any]:
    return {
        "rows": len(dataset.table.lines),
        "label": dataset.schema.label,
        "features": [column.name for column in dataset.schema.columns],
        "classes": [str(name) for name in dataset.data.labels.classes],
        "notes": dataset.notes,
    }


def as_data(training: Training, test: TestResult | None) -> dict[str, Any]:
    sizes, recalls = _sizes_and_recalls(training)
    data = _table_as_data(training.dataset) | {
        "params": _params(training),
        "accuracy": training.accuracy,
        "expected_accuracy": training.expected_accuracy.score,
        "expected_interval": training.expected_accuracy.interval,
        "baseline": sizes.max() / sizes.sum(),
        "accuracy_without_duplicates": training.without_duplicates,
        "recall": recalls.tolist(),
        "confusion": _confusion(training).tolist()
        if len(sizes) <= MOST_CLASSES_IN_MATRIX
        else None,
        "leaks": training.leaks,
    }
    if training.wishes.scoring:
        data |= {
            "scoring": training.wishes.scoring,
            "expected_score": training.choice.expected.score,
        }
    if test:
        data |= {f"test_{name}": value for name, value in test._asdict().items()}
    return data


def _table_as_lines(dataset: Dataset) -> list[str]:
    sizes = (
        counted(len(dataset.table.lines), "row"),
        counted(len(dataset.schema.columns), "feature"),
    )
    classes = f"{len(dataset.data.labels.classes):,} classes in column {dataset.schema.label!r}"
    return [", ".join([*sizes, classes]), *(f"Note: {note}" for note in dataset.notes)]


def as_lines(training: Training, test: TestResult | None) -> list[str]:
    params, tried = _params(training), len(training.choice.settings)
    distance = "a learned distance" if params.get("learn_metric") else "p = {p}, scale = {scale}"
    setting = ("k = {n_neighbors}, weights = {weights}, " + distance).format(**params)
    return [
        *_table_as_lines(training.dataset),
        *(f"Note: in the test table, {note}" for note in (test.notes if test else [])),
        *(
            f"Warning: {name!r} gives the label away {how}. If it is known only after the label, "
            "--drop it."
            for name, how in training.leaks.items()
        ),
        "",
        setting + f" (the best of {tried} settings)" * (tried > 1),
        *_scores(training),
        *(_test_scores(test) if test else []),
        "",
        *_by_class(training),
    ]


def _share(accuracy: float, rows: int) -> str:
    return f"{accuracy:.4f} ({round(accuracy * rows)} of {rows})"


def _scores(training: Training) -> list[str]:
    (expected, (low, high)), (sizes, _) = training.expected_accuracy, _sizes_and_recalls(training)
    rows, commonest = sizes.sum(), str(training.dataset.data.labels.classes[sizes.argmax()])
    held_out = "Leave-group-out" if len(training.dataset.data.groups) else "Leave-one-out"
    lines = [
        f"{held_out} accuracy: {_share(training.accuracy, rows)}",
        f"Expected accuracy on new rows: {expected:.3f} (95% interval {low:.3f} to {high:.3f})",
        f"Baseline, always guessing {commonest!r}: {sizes.max() / rows:.3f}",
    ]
    if training.wishes.scoring not in (None, "accuracy"):
        score, (low, high) = training.choice.expected
        lines.append(f"Expected {training.wishes.scoring}: {score:.3f} ({low:.3f} to {high:.3f})")
    if training.without_duplicates is not None:
        lines.append(
            f"With duplicate rows held out together: {training.without_duplicates:.3f}. Expect "
            "this if new rows will not repeat these."
        )
    return lines


def _test_scores(test: TestResult) -> list[str]:
    lines = [f"Test accuracy: {_share(test.accuracy, test.rows)}"]
    if unseen := sum(test.unseen_labels.values()):
        lines.append(
            f"Warning: that leaves out {counted(unseen, 'test row')} whose label never occurs in "
            f"training ({listed(list(test.unseen_labels))}). Counted as errors, they make it "
            f"{test.accuracy * test.rows / (test.rows + unseen):.4f}."
        )
    return lines


def _by_class(training: Training) -> list[str]:
    names = [_short(str(name)) for name in training.dataset.data.labels.classes]
    sizes, recalls = _sizes_and_recalls(training)
    is_many = len(names) > MOST_CLASSES_SHOWN
    shown = np.argsort(recalls, kind="stable")[:10] if is_many else np.arange(len(names))
    table = [[names[j], str(sizes[j]), f"{recalls[j]:.3f}"] for j in shown]
    lines = _aligned([["class", "rows", "recall"], *table])
    if is_many:
        return ["The ten classes with the lowest recall (--json has all)", *lines]
    counts = [[name, *map(str, row)] for name, row in zip(names, _confusion(training), strict=True)]
    title = "Confusion matrix (true class down, predicted across)"
    return [*lines, "", title, *_aligned([["", *names], *counts])]


def _short(text: str) -> str:
    text = text.replace("\n", " ")
    return text if len(text) <= 40 else f"{text[:25]}...{text[-12:]}"


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in table]


def audit_as_data(dataset: Dataset, suspects: list[Suspect]) -> dict[str, Any]:
    fields = ("line", "label", "suggested", "suspicion")
    listing = [{name: getattr(suspect, name) for name in fields} for suspect in suspects]
    return _table_as_data(dataset) | {"suspects": listing}


def audit_as_lines(dataset: Dataset, suspects: list[Suspect], top: int) -> list[str]:
    found = f"The neighbours of {counted(len(suspects), 'row')} vote against the label."
    more = f" These are the worst {top} (--top)." * (len(suspects) > top)
    table = [
        [str(one.line), _short(one.label), _short(one.suggested), f"{one.suspicion:.2f}"]
        for one in suspects[:top]
    ]
    header = [dataset.table.line_word.lower(), "label", "suggested", "suspicion"]
    return [
        *_table_as_lines(dataset),
        "",
        found + more,
        *(_aligned([header, *table]) if table else []),
    ]
