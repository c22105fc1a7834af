"""Classifies embeddings, explains an answer, and adds a class without fitting again.

    uv run python examples/embeddings.py

The embeddings are 32 principal components of scikit-learn's images of digits. Those of any text or
image model work alike.
"""

from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

import nearkin

images, digits = load_digits(return_X_y=True)
train, test, y_train, y_test = train_test_split(images, digits, random_state=0)
embed = PCA(32, random_state=0).fit(train).transform
X_train, X_test = embed(train), embed(test)

# Embeddings are compared by direction, and their columns are not scaled.
temperatures = [nearkin.Softmax(temperature) for temperature in (0.02, 0.07, 0.2)]
tuned = nearkin.KNeighborsClassifierCV(metric="cosine", scale=None, weights=temperatures)
tuned.fit(X_train, y_train)
print(f"expected {tuned.expected_score_:.3f}, test accuracy {tuned.score(X_test, y_test):.3f}")

(why,) = tuned.explain(X_test[:1])
print("the first test image is most like rows", why.rows[:3], "with labels", why.labels[:3])

# A new class needs only its rows.
k, weights = tuned.best_params_["n_neighbors"], tuned.best_params_["weights"]
model = nearkin.KNeighborsClassifier(k, metric="cosine", weights=weights)
model.fit(X_train[y_train != 9], y_train[y_train != 9])
model.partial_fit(X_train[y_train == 9], y_train[y_train == 9])
print(f"with the nines added later, test accuracy {model.score(X_test, y_test):.3f}")
