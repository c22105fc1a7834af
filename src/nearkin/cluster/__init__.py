"""Searches whose training rows or queries are Dask collections. Only this layer imports Dask.

Each chunk of the training rows is a *shard*, with an ordinary index. A block of queries gets a
*shortlist* from every shard. The shortlists meet in a tree of merges, and the last one stands in
for an index, so the collector and the vote are the usual ones.
"""
