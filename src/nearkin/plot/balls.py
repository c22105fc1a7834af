"""Draws curves of equal distance: the balls of p-norms and of quadratic forms."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from nearkin.metrics import definitions, quadratic
from nearkin.plot import canvas
from nearkin.plot.canvas import Target
from nearkin.selection.candidates import listed_p
from nearkin.support.arrays import Array
from nearkin.support.frames import Columns, Tabular
from nearkin.support.types import OneOrMany, PowerOrForm
from nearkin.support.validation import as_numbers, require_finite

GALLERY = [
    *(quarters / 4 for quarters in range(1, 21)),
    math.inf,
    [[2, 0], [0, 1]],
    [[2, 1], [1, 2]],
]
POINTS_A_QUARTER = 201


@dataclass(frozen=True, eq=False, repr=False)
class Contours(Tabular):
    """What `contours` has drawn."""

    figure: Figure | SubFigure
    axes: list[Axes]
    lines: list[Line2D]  # One for each p and level, ordered by p.
    _names: list[str]  # Of each p.
    _levels: Array

    def _summary(self) -> str:
        distances = f"{len(self._names)} distances" if self._names[1:] else self._names[0]
        return f"{distances}, at {', '.join(f'{level:g}' for level in self._levels[:8])}"

    def _columns(self, count: int) -> Columns:
        names = np.array(self._names).repeat(len(self._levels))
        return {"distance": names, "level": np.tile(self._levels, len(self._names))}


def unit_curve(p: Any) -> Array:
    """Points at distance 1 from the origin. A row of NaN separates two branches."""
    if definitions.is_matrix(p):
        return _conic(quadratic.checked_form(p, 2))
    power = definitions.checked_p(p)
    # Even steps in the angle miss the spikes of a small p, and even steps in |x|^p the sides of a
    # large one. So take both.
    shares = np.linspace(0, 1, POINTS_A_QUARTER)
    with np.errstate(under="ignore"):
        spiky = np.arctan2(shares ** (1 / power), shares[::-1] ** (1 / power))
        angles = np.unique([shares * np.pi / 2, np.nan_to_num(spiky)])
        directions = np.column_stack([np.sin(np.pi / 2 - angles), np.sin(angles)])
        directions /= directions.max(axis=1, keepdims=True)
        quarter = directions * (directions**power).sum(axis=1, keepdims=True) ** (-1 / power)
    half = np.vstack([quarter, quarter[::-1] * [-1, 1]])
    return np.vstack([half, -half])


def _conic(form: Array) -> Array:
    values, vectors = np.linalg.eigh(form)  # Too small to start BLAS's threads.
    if values[1] <= 0:
        raise ValueError("W is all zeros, so every distance is 0 and there is no contour.")
    if values[0] > 1e-12 * values[1]:
        angles = np.linspace(0, 2 * np.pi, 4 * POINTS_A_QUARTER)
        points = np.column_stack([np.cos(angles), np.sin(angles)]) / np.sqrt(values)
    else:  # Two parallel lines.
        points = np.array([[-50, 1], [50, 1], [np.nan] * 2, [-50, -1], [50, -1]]) / values[1] ** 0.5
    return np.einsum("ij,kj->ik", points, vectors)


def reach_of(curve: Array) -> float:
    """How far the view should go from the centre to show a unit curve."""
    is_open = np.isnan(curve).any()
    return float(2 * np.hypot(*curve[:2].mean(axis=0)) if is_open else abs(curve).max())


def contours(
    p: OneOrMany[PowerOrForm] | None = None,
    *,
    center: ArrayLike = (0, 0),
    levels: ArrayLike | None = None,
    ax: Target = None,
) -> Contours:
    """Draws the points that are at equal distances from `center`.

    Parameters
    ----------
    p : number above 0, inf, 2 x 2 matrix W, or a sequence of these, optional
        Each gets a panel. Without it, a gallery of unit balls.
    center : pair of numbers, default=(0, 0)
    levels : number or sequence of numbers, optional
        The distances: by default 0.5, 1, 1.5 and 2 for one p, and 1 for several.
    ax : Axes, or one for each p, optional
        Several p on a single Axes are drawn over each other.
    """
    ps = GALLERY if p is None else listed_p(p)
    curves = [unit_curve(one) for one in ps]
    default = [1] if len(ps) > 1 else [0.5, 1, 1.5, 2]
    middle, radii = _checked(center, default if levels is None else levels)
    is_overlay = isinstance(ax, Axes) and len(ps) > 1
    size = (4.6, 4.6) if len(ps) == 1 else (2.9, 2.9) if len(ps) <= 6 else (1.75, 1.8)
    if isinstance(ax, Axes) and is_overlay:
        axes = [ax] * len(ps)
    else:
        axes = canvas.panels(ax, len(ps), size, 3 if len(ps) <= 6 else 6)
    reach = 1.15 * radii[-1] * max(map(reach_of, curves))
    lines: list[Line2D] = []
    for number, (one, curve, panel) in enumerate(zip(ps, curves, axes, strict=True)):
        colour = canvas.colour_of(number if is_overlay else definitions.is_matrix(one) * 5)
        style = ("-", "--", ":")[number // len(canvas.COLOURS) % 3 if is_overlay else 0]
        for radius in radii:
            lines += panel.plot(*(middle + radius * curve).T, style, color=colour, lw=1.5)
        lines[-1].set_label(canvas.name_of_p(one))
        if not is_overlay:
            _decorate(panel, one, middle, curve, radii, colour, is_small=len(ps) > 6)
        panel.set(
            xlim=middle[0] + [-reach, reach], ylim=middle[1] + [-reach, reach], aspect="equal"
        )
    if is_overlay:
        axes[0].legend(fontsize="small")
    canvas.show_text_as_typed(axes, canvas.is_own(ax))
    return Contours(axes[0].figure, axes, lines, [*map(canvas.name_of_p, ps)], radii)


def _checked(center: Any, levels: Any) -> tuple[Array, Array]:
    middle = as_numbers(center, "center").astype(float)
    radii = np.sort(as_numbers(levels, "levels").astype(float), axis=None)
    require_finite(np.append(middle, radii), "center or levels")
    if middle.shape != (2,) or not len(radii) or radii[0] <= 0:
        raise ValueError("center must be two numbers, and levels must be above 0.")

    return middle, radii


def _decorate(
    ax: Axes, p: Any, middle: Array, curve: Array, radii: Array, colour: str, is_small: bool
) -> None:
    ax.set_title(canvas.name_of_p(p), fontsize="medium")
    ax.plot(*middle, "+", color=canvas.INK)
    ax.grid(color="#e4e4e4")
    ax.locator_params(nbins=3 if is_small else 6)
    ax.tick_params(labelsize="x-small" if is_small else "small")
    is_open = np.isnan(curve).any()
    if len(radii) == 1 and not is_open:
        ax.fill(*(middle + radii[0] * curve).T, color=colour, alpha=0.15, lw=0)
    if not is_small and radii.tolist() != [1]:
        tip = curve[:2].mean(axis=0) if is_open else curve[curve[:, 1].argmax()]
        box = {"boxstyle": "round,pad=0.1", "color": "white"}
        for radius in radii:
            x, y = middle + radius * tip
            ax.text(x, y, f"{radius:g}", ha="center", va="center", fontsize="small", bbox=box)
