"""Figures of distances, decision regions and scores, drawn with Matplotlib.

Each function draws on `ax`, or on a new figure, and returns what it drew.
"""

from nearkin.plot.balls import contours
from nearkin.plot.regions import decision_regions
from nearkin.plot.scores import confusion, score_curve
from nearkin.plot.voters import neighbors

__all__ = ["confusion", "contours", "decision_regions", "neighbors", "score_curve"]
