"""The HTML report: gathers what it shows, and fills its templates."""

import base64
import datetime
import importlib.metadata
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jinja2
import numpy as np

from nearkin.plot import canvas, curves, tables
from nearkin.plot.scores import confusion, draw_tuning
from nearkin.search.index import RunOptions
from nearkin.selection.audit import audit_dataset, explain_rows
from nearkin.selection.candidates import LINEAR_SCALES, TuningOptions
from nearkin.selection.results import ClassifierResult, RegressorResult, TuningResult
from nearkin.selection.scoring import Predictions, positive_class
from nearkin.selection.testing import ClassScore, TestScore
from nearkin.support.arrays import Array
from nearkin.support.frames import amount
from nearkin.support.frames import shown as shown_cell
from nearkin.voting.costs import best_constant

# These keep the page small, whatever the table's size.
MOST_SUSPECTS, MOST_VOTERS, MOST_COLUMNS, MOST_LINES, LONGEST_TEXT = 20, 8, 20, 60, 300

# A class with fewer rows than this, or a lower recall, gets a warning.
FEW_ROWS, POOR_RECALL = 10, 0.5

ANSWERED = (0.5, 0.8, 0.9, 1.0)  # The shares of the rows that the table of abstaining shows.
RECALLS = (0.5, 0.8, 0.9, 0.95)

# An audit searches for every row. Beyond this many rows * rows * columns it would take hours.
MOST_AUDIT_WORK, FEW_COLUMNS = 1e14, 32

Parts = dict[str, Any]


class Source(NamedTuple):
    """What the page says of where it came from."""

    title: str
    command: str


def page(result: TuningResult, test: TestScore | None, run: RunOptions, source: Source) -> str:
    """The whole report as text. It needs no other file."""
    origin = result.data.table_origin
    if isinstance(result, ClassifierResult):
        template, parts = "classifier.html", _classifier_parts(result, test, run)
    else:
        assert isinstance(result, RegressorResult)
        template, parts = "regressor.html", _regressor_parts(result)
    # Names and ids were dropped from the model, and stay out of the page too.
    names = origin.schema.cell_names[:MOST_COLUMNS]
    importances = [pair for pair in result.importances.items() if pair[1] > 0]
    return _template(template).render(
        parts,
        source=source,
        date=datetime.date.today(),
        version=importlib.metadata.version("nearkin"),
        result=result,
        tuning=result.tuning,
        origin=origin,
        test=test,
        notes=origin.notes[:MOST_LINES],
        leaks=list((result.tuning.leaks or {}).items())[:MOST_COLUMNS],
        curve=_picture(partial(draw_tuning, result.tuning)),
        importances=importances[:MOST_COLUMNS] if len(result.importances) > 1 else [],
        most_voters=MOST_VOTERS,
        names=names,
        cells=lambda row: origin.cells_of(np.array([row]), names)[0] if names else (),
    )


def _classifier_parts(result: ClassifierResult, test: TestScore | None, run: RunOptions) -> Parts:
    classes, sizes = result.data.labels.classes, result.class_sizes
    shown = (
        test.found.predictions
        if test and isinstance(test.found, ClassScore)
        else result.predictions
    )
    by_class, truth, guesses = (
        _classes(shown, classes),
        classes[shown.truth],
        classes[shown.winners],
    )
    return {
        "commonest": classes[sizes.argmax()],
        "cheapest": None if result.cost is None else classes[best_constant(sizes, result.cost)[0]],
        "baseline": sizes.max() / sizes.sum(),
        "classes": by_class,
        "small": [one["name"] for one in by_class if sizes[one["number"]] < FEW_ROWS],
        "missed": [one["name"] for one in by_class if one["recall"] < POOR_RECALL],
        "confusion": _picture(lambda figure: confusion(truth, guesses, ax=figure)),
        **_probability_parts(result),
        **_map_parts(result),
        **_suspects(result, run),
    }


def _probability_parts(result: ClassifierResult) -> Parts:
    """What the held-out rows show of the probabilities. Of two classes, the positive one's."""
    predictions, classes = result.predictions, result.data.labels.classes
    is_right = predictions.winners == predictions.truth
    answered = curves.cuts_of(result.confidences, is_right)
    parts = _abstention_parts(answered, "accuracy", is_share=True) | {"positive": None}
    given, happened, event = result.confidences, is_right, "predicted rightly"
    if len(classes) == 2 and predictions.sizes.all():
        code, scores = positive_class(result.data.labels), predictions.by_class()
        given, happened = result.probabilities_of(code), predictions.truth == code
        event, found = (
            f"that are {canvas.as_text(classes[code], 16)}",
            curves.cuts_of(given, happened),
        )
        own = scores["recall"][code], scores["precision"][code]
        parts |= {
            "positive": classes[code],
            "precision_recall": _picture(
                lambda figure: curves.draw_precision_recall(figure, found, own)
            ),
            "recalls": _rows_at(found, found.sums / found.sums[-1], RECALLS),
        }
    means, shares, sizes = curves.calibration_bins(given, happened)
    return parts | {
        "calibration": _picture(
            lambda figure: curves.draw_calibration(figure, given, happened, event)
        ),
        "calibration_error": np.average(abs(means - shares), weights=sizes),
    }


def _abstention_parts(cuts: curves.Cuts, name: str, is_share: bool) -> Parts:
    return {
        "abstention": _picture(lambda figure: curves.draw_abstention(figure, cuts, name, is_share)),
        "answered": _rows_at(cuts, cuts.shares, ANSWERED),
    }


def _rows_at(cuts: curves.Cuts, reached: Array, levels: tuple[float, ...]) -> list[Parts]:
    """The first cuts at which an ascending share reaches these levels.

    A threshold is rounded down, so that the rows which are tied at it still pass.
    """
    return [
        {
            "threshold": np.floor(1000 * cuts.thresholds[j]) / 1000,
            "reached": reached[j],
            "mean": cuts.means[j],
        }
        for j in np.unique(reached.searchsorted(levels).clip(max=len(reached) - 1))
    ]


def _map_parts(result: ClassifierResult) -> Parts:
    """Two of the table's columns if they tell the story, else the model's own space, else none."""
    parts: Parts = {"regions": None, "view": None}
    if len(result.data.rows) < 2 * FEW_ROWS:
        return parts
    if names := tables.telling_columns(result):
        draw = partial(tables.draw_regions, data=result.data, names=names, resolution=300)
        return parts | {"regions": _picture(partial(draw, options=TuningOptions()))}
    plane = tables.own_view(result)
    return parts | {"view": plane and _picture(partial(tables.draw_view, plane=plane))}


def _regressor_parts(result: RegressorResult) -> Parts:
    (means, spreads), truth = result.estimates, result.truth
    errors, label = abs(means - truth), canvas.as_text(result.data.table_origin.schema.label, 24)
    worst = np.lexsort((result.tested, -errors))[:MOST_SUSPECTS]
    worst = worst[errors[worst] > 0]
    voters = result.explain(result.tested[worst])
    return {
        "scatter": _picture(lambda figure: curves.draw_predictions(figure, truth, means, label)),
        "usual_errors": np.quantile(errors, [0.5, 0.9]),
        **_abstention_parts(
            curves.cuts_of(-spreads, errors), "mean absolute error", is_share=False
        ),
        "suspects": [
            {"row": result.tested[j], "label": truth[j], "suggested": means[j], "why": why}
            for j, why in zip(worst, voters, strict=True)
        ],
    }


def _picture(draw: Callable[[Any], Any]) -> str:
    content = canvas.render(draw, "svg", for_browser=True)
    return "data:image/svg+xml;base64," + base64.b64encode(content).decode()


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


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nearkin.plot"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "count": "{:,}".format, "short": _short}
    environment.filters |= {"amount": amount, "sentence": _sentence}
    return environment.get_template(name)


def _suspects(result: ClassifierResult, run: RunOptions) -> Parts:
    """How many rows look mislabelled, and the worst of them with their neighbours."""
    data, (count, width) = result.data, result.data.rows.shape
    if width > FEW_COLUMNS and count**2 * width > MOST_AUDIT_WORK:
        return {"suspect_count": None, "suspects": []}
    metric = result.tuning.winner.space.metric
    scales = LINEAR_SCALES if metric == "minkowski" else result.tuning.winner.space.scale
    found, (classes, codes) = audit_dataset(data, run, metric=metric, scale=scales), data.labels
    rows = found.suspects[:MOST_SUSPECTS]
    suspects = [
        {"row": row, "label": classes[codes[row]], "suggested": found.suggested[row], "why": why}
        for row, why in zip(rows, explain_rows(data, run, found, rows), strict=True)
    ]
    return {"suspect_count": len(found.suspects), "suspects": suspects}


def _short(value: object, most: int = LONGEST_TEXT) -> str:
    value = shown_cell(value) if isinstance(value, float) else value
    text = "" if value is None else "".join(c if c.isprintable() else " " for c in str(value))
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _sentence(note: str) -> str:
    """A note from the terminal, without the option that it points to."""
    return re.sub(r" \(--(label|keep|sheet)\)", "", note[:1].upper() + note[1:])
