"""Times inputs on which a search that prunes could fall far behind one that does not."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn import model_selection, neighbors
from sklearn.feature_extraction.text import TfidfTransformer

import nearkin
from benchmarks import report
from benchmarks.timing import best, seconds

K, QUERIES = 10, 1000

# Each case takes a random generator and a number of rows. It returns nearkin's job, and the name
# and the job of a peer.


def _predicting(random, X, **params):
    y, queries, X = random.integers(10, size=X.shape[0] - QUERIES), X[-QUERIES:], X[:-QUERIES]

    def job(library):
        return library.KNeighborsClassifier(K, n_jobs=-1, **params).fit(X, y).predict(queries)

    return partial(job, nearkin), "scikit-learn", partial(job, neighbors)


def signed_zeros(random, rows):
    return _predicting(random, np.round(random.standard_normal((rows + QUERIES, 20)) * 0.2))


def zero_queries(random, rows):
    X = random.standard_normal((rows + QUERIES, 20))
    X[-QUERIES::2] = 0
    return _predicting(random, X, metric="cosine")


def short_texts(random, rows):
    """Four words each, from so many that a text shares one with only a few others."""
    count = rows + QUERIES
    cells = (
        np.ones(4 * count),
        (np.arange(4 * count) // 4, random.integers(4 * rows, size=4 * count)),
    )
    X = TfidfTransformer().fit_transform(sparse.csr_matrix(cells, (count, 4 * rows)))
    return _predicting(random, X, metric="cosine")


def _holding_out(random, X, groups, cv):
    y, model = random.integers(10, size=len(X)), neighbors.KNeighborsClassifier(K, n_jobs=-1)
    theirs = partial(model_selection.cross_val_predict, model, X, y, groups=groups, cv=cv)
    return partial(nearkin.leave_one_out, X, y, K, groups=groups), "scikit-learn", theirs


def two_regions(random, rows):
    X = random.random((rows, 2))
    return _holding_out(random, X, X[:, 0] > 0.5, model_selection.LeaveOneGroupOut())


def yes_or_no_in_groups(random, rows):
    """Scikit-learn gets the far smaller job of five folds."""
    X, groups = random.integers(2, size=(rows, 3)), np.arange(rows) // 10
    return _holding_out(random, X, groups, model_selection.GroupKFold(5))


def wide_radius(share, columns, random, rows):
    X, queries = (random.standard_normal((count, columns)) for count in (rows, QUERIES // 5))
    radius = np.quantile(np.linalg.norm(X[:1000] - X[-1000:], axis=1), share)

    def job(library):
        return library.NearestNeighbors(radius=radius, n_jobs=-1).fit(X).radius_neighbors(queries)

    return partial(job, nearkin), "scikit-learn", partial(job, neighbors)


def bits(metric, columns, random, rows):
    """FAISS gets the bits already packed, and has only the Hamming distance."""
    import faiss

    X = random.integers(2, size=(rows + 5 * QUERIES, columns), dtype=np.uint8).view(bool)
    packed, y = np.packbits(X, axis=1), random.integers(10, size=rows)

    def ours():
        return nearkin.KNeighborsClassifier(K, metric=metric).fit(X[:rows], y).predict(X[rows:])

    def theirs():
        index = faiss.IndexBinaryFlat(columns)
        index.add(packed[:rows])
        return index.search(packed[rows:], K)

    return ours, "FAISS binary", theirs


CASES = {
    "`-0.0` in 20 columns": signed_zeros,
    "cosine, half the queries all 0": zero_queries,
    "cosine, texts of four words": short_texts,
    "two regions as `groups`": two_regions,
    "three yes/no columns, groups of ten": yes_or_no_in_groups,
    "a radius with 10% of the rows, 3 columns": partial(wide_radius, 0.1, 3),
    "a radius with 10% of the rows, 20 columns": partial(wide_radius, 0.1, 20),
    "a radius with 80% of the rows, 20 columns": partial(wide_radius, 0.8, 20),
    "Hamming, 256 bits": partial(bits, "hamming", 256),
    "Jaccard, 512 bits": partial(bits, "jaccard", 512),
}
ROWS = 50_000


def line(name):
    ours, peer, theirs = CASES[name](np.random.default_rng(0), ROWS)
    ours()
    time, their_time = best(ours), best(theirs)
    larger = CASES[name](np.random.default_rng(0), 10 * ROWS)[0]
    growth = min(seconds(larger) for _ in range(2)) / time
    times = f"{time:.3g} | {their_time:.3g} {peer}"
    return f"| {name} | {times} | **{their_time / time:.1f}x** | {growth:.1f} |"


def lines(folder):
    yield "| input | nearkin | peer | ratio | times as long with ten times the rows |"
    yield "|---|---|---|---|---|"
    yield from map(line, CASES)
    yield f"\n{report.setting()}"
