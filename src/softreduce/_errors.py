"""Errors about the values in an index, worded once for every engine."""

from typing import Any

import numpy as np

_MOST_INFERRED_GROUPS = 2**24
_MOST_INFERRED_GROUPS_PER_ROW = 64


class SymbolicArgumentError(TypeError):
    """An argument is a proxy of `torch.fx`, which has no values. A public function then records its own call."""

    def __init__(self, proxy: Any, name: str) -> None:
        super().__init__(f"{name} is a proxy of torch.fx, which has no values. Pass a plain index in place of Groups.")
        self.proxy = proxy


def _first(values: np.ndarray, bad: np.ndarray, name: str) -> tuple[int, str]:
    """Returns the first bad value, and a phrase that says where it is."""
    position = np.unravel_index(bad.argmax(), bad.shape)
    value = values[position]
    return value, f"{name}[{', '.join(map(str, position))}] is {value}" if position else f"{name} is {value}"


def check_counts(target: np.ndarray, is_one_hot: bool) -> None:
    """Raises for an integer target that is negative, or with `is_one_hot`, above 1."""
    if is_one_hot and (target.min(initial=0) < 0 or target.max(initial=0) > 1):
        raise ValueError(
            f"{_first(target, (target < 0) | (target > 1), 'target')[1]}, but integers in the shape of the logits "
            "must be 0 or 1. For class ids, leave out the class axis; for counts, cast the target to a float."
        )
    if not is_one_hot and target.min(initial=0) < 0:
        raise ValueError(
            f"{_first(target, target < 0, 'target')[1]}, but an integer target cannot be negative. "
            "Mark the chosen rows with 1 and the others with 0, as in target > 0."
        )


def are_probabilities(target: Any, ignore: int) -> Any:
    return ((target >= 0) & (target <= 1)) | (target == ignore)


def check_probabilities(target: np.ndarray, ignore: int) -> None:
    bad = ~are_probabilities(target.astype(np.float64), ignore)
    if bad.any():
        raise ValueError(
            f"target holds {target[bad][0]:g}, but a binary target must lie between 0 and 1. For labels of -1 and 1, "
            f"pass target > 0. To skip such elements, pass that value as ignore_index (it is {ignore})."
        )


def check_range(ids: np.ndarray, size: int | None, name: str, ignore: int | None = None) -> None:
    """Raises for the first id outside `[0, size)`. Class ids come with the `ignore` value that they may also take."""
    bad = ids < 0 if size is None else (ids < 0) | (ids >= size)
    if ignore is not None:
        bad &= ids != ignore
    if not bad.any():
        return
    value, found = _first(ids, bad, name)
    if ignore is not None:
        raise IndexError(
            f"{found}, but there are {size} classes. Use ids from 0 to {(size or 0) - 1}, "
            f"or pass ignore_index={value} to skip such rows (it is {ignore})."
        )
    if value < 0:
        raise IndexError(
            f"{found}, but an index cannot be negative. "
            f"To leave such rows out, pass Groups(index, ignore_index={value})."
        )
    raise IndexError(f"{found}, but the size is {size}. Every index must be below it: fix the index or raise the size.")


def check_inferred_size(size: int, length: int, name: str) -> None:
    if size > _MOST_INFERRED_GROUPS and size > _MOST_INFERRED_GROUPS_PER_ROW * length:
        raise ValueError(
            f"{name} has {length} entries but holds {size - 1}, which implies {size} groups. If these are ids, "
            f"use Groups.from_keys; if you want that many groups, pass size={size}."
        )


def check_ptr(ptr: np.ndarray, length: int) -> None:
    if ptr[0] != 0:
        raise ValueError(f"ptr[0] is {ptr[0]}, but a pointer must start at 0 to cover the axis. Prepend a 0.")
    falls = ptr[1:] < ptr[:-1]
    if falls.any():
        at = falls.argmax() + 1
        raise ValueError(
            f"ptr[{at}] is {ptr[at]}, below ptr[{at - 1}] = {ptr[at - 1]}, but a pointer must not decrease. "
            "For group sizes use Groups.from_sizes, and for one group number per row use Groups(index)."
        )
    if ptr[-1] != length:
        raise ValueError(
            f"ptr[{len(ptr) - 1}] is {ptr[-1]}, but the axis has length {length}. A pointer must end at that length."
        )
