"""Exact neighbour search.

A *searcher* (the tree, a scan, or the exhaustive loop) rules rows out by a proved bound, measures
the rest with the metric's exact formula, and offers them to the one *collector*. So searchers
differ only in speed. `index` picks them through `plan` and drives them, a batch at a time.
"""
