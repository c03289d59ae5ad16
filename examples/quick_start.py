"""Train on scikit-learn's digits, and print the stop and a test score."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_estop import EarlyStoppingClassifier

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

clf = EarlyStoppingClassifier(random_state=0).fit(X_train, y_train)

print(clf.stop_message_)
print(f"n_iter_={clf.n_iter_}, best_iter_={clf.best_iter_}, stop_reason_={clf.stop_reason_}")
print(f"Test accuracy: {clf.score(X_test, y_test):.3f}")
