"""Draws from the softmax of each group."""

import sys
from typing import Any

import numpy as np

from ._arguments import FIRST_AXIS, UNSET, axis_or_dim, backend_of, fx_leaf, inverse_temperature, one_axis
from ._backends import Backend, arrays
from ._backends.loading import load_tensor_backend
from ._groups import GroupsLike, for_each_group, grouped_rows
from ._shapes import resized
from ._types import ArrayLike


@fx_leaf
def group_sample(
    logits: ArrayLike,
    groups: GroupsLike,
    axis: int = FIRST_AXIS,
    *,
    size: int | None = None,
    temperature: float = 1.0,
    where: ArrayLike | None = None,
    generator: Any = None,
    dim: int = UNSET,
) -> ArrayLike:
    """Draws one position along `axis` for each group, with the probabilities of `group_softmax`.

    A row of probability 0 is never drawn. A group with nothing to draw gives the length of the axis, and so does one
    whose softmax is NaN.

    Args:
        logits: Logits of any shape, with one row along `axis` for each entry of `groups`. Columns are independent.
        groups: A 1-D index, sorted or not, or a `Groups`.
        axis: The axis that the groups divide; the result has `size` rows along it. `dim` is another name for it.
        size: The number of groups. By default, the largest index plus one.
        temperature: A positive number that divides the logits.
        where: Booleans or integers, of which False or 0 leaves a logit out, as in `group_softmax`.
        generator: A generator of NumPy or PyTorch. By default, the global one of the library that `logits` is from.

    Example:
        >>> group_sample([0.0, 99.0, 3.0], [0, 0, 2], generator=np.random.default_rng(0))
        array([1, 3, 2])
    """
    backend = backend_of(logits)
    logits = backend.as_float(backend.as_data(logits, "logits", is_operand=True))
    axis = one_axis(axis_or_dim(axis, dim), logits.ndim)
    partition, mask = grouped_rows(backend, groups, size, logits, axis, where, "logits")
    scale = inverse_temperature(temperature, logits.dtype)
    source = backend if generator is None else _backend_of_generator(generator)
    seeds = source.random_seeds(resized(logits.shape, axis, partition.size), logits, generator)
    drawn = backend.draw(logits, mask, backend.as_companion(seeds, logits, "seeds"), partition, axis, scale)
    return for_each_group(drawn, groups, axis)


def _backend_of_generator(generator: object) -> Backend[Any]:
    if isinstance(generator, (np.random.Generator, np.random.RandomState)):
        return arrays
    if (torch := sys.modules.get("torch")) and isinstance(generator, torch.Generator):
        return load_tensor_backend()
    raise TypeError(
        f"generator is {generator!r}, but it must be a generator of NumPy or PyTorch, such as np.random.default_rng(0)."
    )
