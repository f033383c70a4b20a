"""Fits a classifier to imbalanced digits plainly and with class weights, as scikit-learn does, and with focal loss."""

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split

import softreduce


def fit(x: np.ndarray, y: np.ndarray, weight: np.ndarray | None, focal_gamma: float = 0.0) -> np.ndarray:
    """Returns the coefficients, with the intercepts in the last row. The penalty is scikit-learn's at C=1."""

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, intercepts = np.split(flat.reshape(-1, 10), [-1])
        loss, gradient = softreduce.cross_entropy(
            x @ slopes + intercepts, y, weight, focal_gamma=focal_gamma, reduction="sum", return_grad=True
        )
        return loss + (slopes**2).sum() / 2, np.vstack([x.T @ gradient + slopes, gradient.sum(0)]).ravel()

    start = np.zeros(10 * (x.shape[1] + 1))
    return minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-14).x.reshape(-1, 10)


def main() -> None:
    x, y = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x / 16, y, test_size=0.4, stratify=y, random_state=0)
    # Keep only five examples of each of the digits 5 to 9.
    kept = np.concatenate([np.flatnonzero(y == digit)[: 5 if digit >= 5 else None] for digit in range(10)])
    x, y = x[kept], y[kept]
    for name, weight in [(None, None), ("balanced", softreduce.balanced_weights(y))]:
        coefficients = fit(x, y, weight)
        ours = softreduce.softmax(x_test @ coefficients[:-1] + coefficients[-1])
        theirs = LogisticRegression(class_weight=name, tol=1e-10, max_iter=5000).fit(x, y).predict_proba(x_test)
        print(
            f"class weights {name}: balanced accuracy {balanced_accuracy_score(y_test, ours.argmax(1)):.3f}; "
            f"probabilities differ from scikit-learn's by at most {abs(ours - theirs).max():.0e}"
        )
    for name, weight in [(None, None), ("balanced", softreduce.balanced_weights(y))]:
        coefficients = fit(x, y, weight, focal_gamma=2.0)
        guesses = (x_test @ coefficients[:-1] + coefficients[-1]).argmax(1)
        print(f"focal loss, class weights {name}: balanced accuracy {balanced_accuracy_score(y_test, guesses):.3f}")


if __name__ == "__main__":
    main()
