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


def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
    loss, gradient = softreduce.group_cross_entropy(
        x @ coefficients, data["choice"], travellers, reduction="sum", return_grad=True
    )
    return loss, x.T @ gradient


fit = minimize(objective, np.zeros(len(columns)), jac=True)
for name, coefficient in zip(columns, fit.x, strict=True):
    print(f"{name:>16} {coefficient:8.4f}")
print(f"log-likelihood {-fit.fun:.4f}")
