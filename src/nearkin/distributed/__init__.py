"""The index for rows in Dask's chunks, and queries in chunks for any index.

Each chunk of the training rows becomes a *shard*, which has a local index. A block of queries gets
a *shortlist* of its nearest rows from every shard. The shortlists are merged by the usual
collector, so the vote that follows is the usual one too.
"""
