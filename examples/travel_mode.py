"""Fits a conditional logit to the travel-mode choices of Greene and Hensher, which statsmodels ships."""

import numpy as np
from scipy.optimize import minimize
from statsmodels.datasets import modechoice

import softreduce

data = modechoice.load_pandas().data  # One row for each traveller and mode: air, train, bus and car.
travellers = softreduce.Groups.from_keys(data["individual"])
columns = {name: data["mode"] == number for number, name in enumerate(["air", "train", "bus"], 1)}
columns |= {
    "generalised cost": data["gc"],
    "terminal time": data["ttme"],
    "income x air": data["hinc"] * columns["air"],
}
x = np.column_stack(list(columns.values()))


def report(available: np.ndarray | None) -> None:
    def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = softreduce.group_cross_entropy(
            x @ coefficients, data["choice"], travellers, where=available, reduction="sum", return_grad=True
        )
        return loss, x.T @ gradient

    fit = minimize(objective, np.zeros(len(columns)), jac=True)
    # The information is the covariance of the attributes under each traveller's probabilities.
    probabilities = softreduce.group_softmax(x @ fit.x, travellers, where=available)
    means = softreduce.group_reduce(x, travellers, "mean", weight=probabilities)
    deviations = x - softreduce.group_gather(means, travellers)
    errors = np.sqrt(np.diag(np.linalg.inv(deviations.T * probabilities @ deviations)))
    for name, coefficient, error in zip(columns, fit.x, errors, strict=True):
        print(f"{name:>16} {coefficient:8.4f} ({error:.4f})")
    print(f"log-likelihood {-fit.fun:.4f}")


print("With all four modes, and standard errors in brackets:")
report(available=None)
print("\nSupposing that a mode which takes over 15 hours is not available, unless it was chosen:")
report(available=(data["invt"] <= 15 * 60) | (data["choice"] == 1))
