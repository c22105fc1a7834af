"""Exact neighbour search.

A *searcher* (a k-d tree, a scan, an inverted index or brute force) rules rows out by a proved
bound, measures the rest with the metric's exact formula, and offers them to the *collector*, which
alone decides order and ties. Searchers therefore differ only in speed. `index` holds the training
rows, `planner` picks a searcher, and `batches` runs the queries through it.

These terms are used throughout the package:

- A *measure* is the exact value by which rows are compared. `Metric.distances` turns it into the
  user's distance, and to measure a row is to compute it.
- An *estimate* is a cheap, low-precision stand-in for a measure. A *screen* encodes rows for
  estimating, and proves which estimates are too high to belong to a neighbour (`bounds`).
- A query's *limit* is the largest measure that can still be among its results (`collector`).
- A *query slot* is a query's place in the collector. A *row slot* is a row's position in the
  layout of a tree or a scan.
"""
