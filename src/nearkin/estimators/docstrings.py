"""The parts of their docstrings that the estimators share."""

from typing import TypeVar

T = TypeVar("T", bound=type)

PARTS = {
    "votes": """\
n_neighbors : int, default=5
    weights : str, Softmax or function, default="uniform"
        "uniform", "distance", "inverse_square", "gaussian", "epanechnikov" or "softmax". A
        function gets all the distances, of shape (queries, k), and returns as many weights.
    ties : "share", "first" or "all", default="share"
        Rows tied with the k-th share the places that are left, or the lowest row numbers take
        them, or each has a full vote.""",
    "search": """\
p : number above 0, inf, or a matrix W of shape (columns, columns), default=2
        The Minkowski power, or the quadratic form sqrt((x - y)' W (x - y)).
    metric : str or function, default="minkowski"
        Any of scikit-learn's names, such as "cosine" or "precomputed", or a function of two rows.
    metric_params : dict, optional
        Such as `w` for column weights, `V` for "seuclidean", and `VI` or `V` for "mahalanobis".
        Without them, those two are estimated from the training rows.
    algorithm : "auto", "kd_tree", "ball_tree" or "brute", default="auto"
        Changes only the speed.
    leaf_size : int, default=30
        Has no effect.
    n_jobs : int, optional
        The number of threads. None is every core, within OMP_NUM_THREADS and joblib's limits.
    device : "cpu", "cuda" or such as "cuda:1", default="cpu"
        Where Euclidean, cosine and quadratic-form searches screen. Changes only the speed.""",
    "attributes": """\
n_samples_fit_, n_features_in_ : int
    feature_names_in_ : ndarray
        Only after fitting a data frame whose column names are text.
    effective_metric_, effective_metric_params_
        The metric and its parameters, with "minkowski" given its usual name where it has one.""",
}


def documented(estimator: T) -> T:
    if estimator.__doc__:  # None under python -OO.
        # Python 3.13 takes the indentation out of docstrings.
        indent = "\n    " if "\n    Parameters" in estimator.__doc__ else "\n"
        parts = {name: text.replace("\n    ", indent) for name, text in PARTS.items()}
        estimator.__doc__ = estimator.__doc__.format(**parts)
    return estimator
