"""The kinds of data that one test runs on, and comparisons at the contract's tolerances."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import torch

from .reference import exact

# For half precision: one unit in the last place.
TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_SMALLEST = {"float64": 1e-300, "float32": 1e-35, "float16": 2.0**-24, "bfloat16": 1e-35}


def rounded(values, dtype):
    return np.asarray(values).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def read(result):
    """Returns a result as an array."""
    if not isinstance(result, torch.Tensor):
        return np.asarray(result)
    result = result.detach().cpu()
    return rounded(result.float().numpy(), "bfloat16") if result.dtype == torch.bfloat16 else result.numpy()


def assert_close(found, expected, dtype, magnitude=None, slack=1):
    """Compares relative to `magnitude`, by default that of each expected value. NaN and infinities must match."""
    found, expected = exact(read(found)), exact(expected)
    assert found.shape == expected.shape
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    magnitude = np.broadcast_to(abs(expected) if magnitude is None else magnitude, expected.shape)[finite]
    errors = abs(found[finite] - expected[finite]) / (slack * (TOLERANCES[dtype] * magnitude + _SMALLEST[dtype]))
    assert (errors <= 1).all(), f"the error is {errors.max():.3g} times the tolerance"


@dataclass(frozen=True)
class Kind:
    """Arrays if there is no device, and otherwise tensors on it."""

    device: str | None
    is_slow: bool = False  # Tests shrink their largest inputs.

    def make(self, values, dtype=None):
        array = np.array(values) if dtype is None else rounded(values, dtype)
        if self.device is None:
            return array
        if array.dtype == ml_dtypes.bfloat16:
            return torch.tensor(array.astype(np.float32), device=self.device).bfloat16()
        return torch.tensor(array, device=self.device)

    def run_all(self, function, inputs, upstream=1):
        """Returns `function(*inputs)` and each input's gradient for `upstream`; arrays have none."""
        before = [read(x).tobytes() for x in inputs]
        if self.device is None:
            result, gradients = function(*inputs), []
        else:
            leaves = [x.detach().requires_grad_() for x in inputs]
            result = function(*leaves)
            upstream = torch.tensor(np.asarray(upstream, np.float64)).to(result).expand(result.shape)
            gradients = torch.autograd.grad(result, leaves, upstream)
            assert result.device == inputs[0].device
        assert [read(x).tobytes() for x in inputs] == before
        return read(result), list(map(read, gradients))

    def run(self, function, x, upstream=1):
        result, gradients = self.run_all(function, [x], upstream)
        return result, gradients[0] if gradients else None

    def run_loss(self, function, x):
        """Returns a loss and its gradient, by autograd for tensors and by `return_grad` for arrays."""
        return self.run(function, x) if self.device else function(x, return_grad=True)
