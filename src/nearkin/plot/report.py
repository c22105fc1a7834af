"""The HTML report: gathers what it shows, and fills its template."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any

import jinja2
import numpy as np

from nearkin.plot import canvas
from nearkin.plot.scores import confusion, draw_tuning
from nearkin.plot.tables import draw_regions, numeric_columns
from nearkin.search.index import RunOptions
from nearkin.selection.audit import audit_dataset, explain_rows
from nearkin.selection.candidates import LINEAR_SCALES, TuningOptions
from nearkin.selection.dataset import Dataset
from nearkin.selection.scoring import Predictions
from nearkin.selection.testing import TestScore
from nearkin.selection.tuning import TuningResult
from nearkin.support.arrays import Array
from nearkin.voting.costs import best_constant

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
        return _picture(
            lambda figure: draw_regions(figure, dataset, (), TuningOptions(), resolution=300)
        )
    except ValueError:  # Too few rows have both columns.
        return None


def _classes(predictions: Predictions, classes: Array) -> list[dict[str, Any]]:
    """Those that were tested, or of very many those with the lowest recall."""
    scores, sizes, order = predictions.by_class(), predictions.sizes, np.unique(predictions.truth)
    if len(order) > MOST_LINES:
        order = np.argsort(scores["recall"], kind="stable")[:MOST_LINES]
    return [
        {"number": j, "name": classes[j], "rows": sizes[j]}
        | {name: None if np.isnan(one[j]) else one[j] for name, one in scores.items()}
        for j in order
    ]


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


def _suspects(data: Dataset, run: RunOptions) -> tuple[int, list[dict[str, Any]]]:
    """How many rows look mislabelled, and the worst of them with their neighbours."""
    found, (classes, codes) = audit_dataset(data, run, scale=LINEAR_SCALES), data.labels
    rows = found.suspects[:MOST_SUSPECTS]
    return len(found.suspects), [
        {"row": row, "label": classes[codes[row]], "suggested": found.suggested[row], "why": why}
        for row, why in zip(rows, explain_rows(data, run, found, rows), strict=True)
    ]


def page(result: TuningResult, test: TestScore | None, run: RunOptions, title: str) -> str:
    """The whole report as text. It needs no other file."""
    data, origin, sizes = result.data, result.data.table_origin, result.class_sizes
    classes = data.labels.classes
    suspect_count, suspects = _suspects(data, run)
    # Names and ids were dropped from the model, and stay out of the page too.
    names = [column.name for column in origin.schema.columns[:MOST_COLUMNS]]
    shown = test.predictions if test else result.predictions
    by_class, truth, guesses = (
        _classes(shown, classes),
        classes[shown.truth],
        classes[shown.winners],
    )
    return _template().render(
        title=title,
        result=result,
        tuning=result.tuning,
        origin=origin,
        test=test,
        commonest=classes[sizes.argmax()],
        cheapest=None if result.cost is None else classes[best_constant(sizes, result.cost)[0]],
        baseline=sizes.max() / sizes.sum(),
        classes=by_class,
        small=[one["name"] for one in by_class if sizes[one["number"]] < FEW_ROWS],
        missed=[one["name"] for one in by_class if one["recall"] < POOR_RECALL],
        notes=origin.notes[:MOST_LINES],
        leaks=list((result.tuning.leaks or {}).items())[:MOST_COLUMNS],
        curve=_picture(partial(draw_tuning, result.tuning)),
        confusion=_picture(lambda figure: confusion(truth, guesses, ax=figure)),
        regions=_regions(data),
        importances=[pair for pair in result.importances.items() if pair[1] > 0][:MOST_COLUMNS],
        suspect_count=suspect_count,
        suspects=suspects,
        most_voters=MOST_VOTERS,
        names=names,
        cells=lambda row: origin.cells_of(np.array([row]), names)[0],
    )


def _short(value: object, most: int = LONGEST_TEXT) -> str:
    text = "" if value is None else "".join(c if c.isprintable() else " " for c in str(value))
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"
