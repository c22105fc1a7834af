"""Gathers what the report shows, and fills its template."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any

import jinja2
import numpy as np

from nearkin.jobs.auditing import find_suspects
from nearkin.jobs.dataset import Dataset
from nearkin.jobs.testing import TestResult
from nearkin.jobs.training import Training, Wishes
from nearkin.metrics.transforms import LinearMap
from nearkin.plot import canvas
from nearkin.plot.scores import confusion, draw_choice
from nearkin.plot.tables import draw_regions, numeric_columns
from nearkin.support.arrays import Array

# These keep the page small, whatever the table's size.
MOST_SUSPECTS, MOST_VOTERS, MOST_COLUMNS, MOST_LINES, LONGEST_TEXT = 20, 8, 20, 60, 300

# A class with fewer rows than this, or a lower recall, gets a warning.
FEW_ROWS, POOR_RECALL = 10, 0.5


def _picture(draw: Callable[[Any], Any]) -> str:
    content = canvas.render(draw, "svg", for_browser=True)
    return "data:image/svg+xml;base64," + base64.b64encode(content).decode()


def _regions(dataset: Dataset) -> str | None:
    if len(numeric_columns(dataset)) < 2:
        return None
    try:
        return _picture(lambda figure: draw_regions(figure, dataset, (), Wishes(), resolution=300))
    except ValueError:  # Too few rows have both columns.
        return None


def _classes(training: Training) -> list[dict[str, Any]]:
    classes, codes = training.dataset.data.labels
    sizes, guessed = np.bincount(codes), np.bincount(training.winners, minlength=len(classes))
    hits = np.bincount(codes, codes == training.winners)
    order: Array = np.arange(len(classes))
    if len(classes) > MOST_LINES:
        order = np.argsort(hits / sizes, kind="stable")[:MOST_LINES]
    return [
        {
            "name": classes[j],
            "rows": sizes[j],
            "recall": hits[j] / sizes[j],
            "precision": hits[j] / guessed[j] if guessed[j] else None,
        }
        for j in order
    ]


def _feature_weights(training: Training) -> list[tuple[str, float]]:
    mapping = training.choice.transform
    if not isinstance(mapping, LinearMap):
        return []
    weights = zip(
        training.dataset.schema.outputs(), mapping.feature_weights().tolist(), strict=True
    )
    return sorted(weights, key=lambda pair: -pair[1])[:MOST_COLUMNS]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nearkin.plot", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "count": "{:,}".format, "short": _short}
    return environment.get_template("report.html")


def page(training: Training, test: TestResult | None, title: str) -> str:
    dataset = training.dataset
    classes, codes = dataset.data.labels
    suspects = find_suspects(dataset, None, None, None, MOST_SUSPECTS)
    # Names and ids were dropped from the model, and stay out of the page too.
    names = [column.name for column in dataset.schema.columns[:MOST_COLUMNS]]
    by_class, truth, guesses = _classes(training), classes[codes], classes[training.winners]
    curve = partial(
        draw_choice, training.choice, training.wishes.scoring, training.voting.class_weight
    )
    return _template().render(
        title=title,
        training=training,
        dataset=dataset,
        test=test,
        commonest=classes[np.bincount(codes).argmax()],
        baseline=np.bincount(codes).max() / len(codes),
        classes=by_class,
        small=[one["name"] for one in by_class if one["rows"] < FEW_ROWS],
        missed=[one["name"] for one in by_class if one["recall"] < POOR_RECALL],
        notes=dataset.notes[:MOST_LINES],
        leaks=list(training.leaks.items())[:MOST_COLUMNS],
        curve=_picture(curve),
        confusion=_picture(lambda figure: confusion(truth, guesses, ax=figure)),
        regions=_regions(dataset),
        feature_weights=_feature_weights(training),
        suspects=suspects,
        most_voters=MOST_VOTERS,
        names=names,
        cells=lambda row: dataset.table.frame[int(row), names].row(0),
    )


def _short(value: object, most: int = LONGEST_TEXT) -> str:
    text = "" if value is None else "".join(c if c.isprintable() else " " for c in str(value))
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"
