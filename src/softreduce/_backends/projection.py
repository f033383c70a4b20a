"""Runs an operation on the rows of linear heads' logits, one chunk at a time, for either backend."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple

from .. import _cpu
from .._engine import Engine
from .._shapes import ceil_div
from .._types import Data, DType, Linear, Split
from .protocol import Matrices

# The bytes of a chunk of logits, and the elements and classes of a block of the weight, which bound every temporary.
_ON_CPU = (96 * 2**20, 2**19, 2**9)
_ON_DEVICE = (2**30, 2**26, 2**26)
_MOST_ROWS = 4096


class Job(NamedTuple):
    """How to run an operation.

    Attributes:
        dtype: That of the products.
        wanted: For the hidden states, the weight and the bias of each head, whether to compute its gradient.
        upstream: The gradient of each row's result. With None, the gradients are those of the results' sum.
    """

    backend: Matrices[Any, Any]
    engine: Engine
    dtype: DType
    wanted: Sequence[bool]
    upstream: Any = None
    split: Split | None = None

    @property
    def real(self) -> DType:
        """The dtype of results and gradients."""
        return self.backend.float64 if self.dtype.itemsize == 8 else self.backend.float32


class _Projection(Generic[Data]):
    """One head's buffer of logits, and its gradients."""

    def __init__(self, job: Job, linear: Linear[Data], wanted: Sequence[bool], rows: int, span: int) -> None:
        self._backend, self._dtype, self._real, self._linear = job.backend, job.dtype, job.real, linear
        self._blocks = [slice(first, first + span) for first in range(0, linear.weight.shape[0], span)]
        self.buffer = job.backend.empty(linear.hidden, (rows, linear.weight.shape[0]), job.dtype)
        self._is_first = True
        makers = (job.backend.zeros, job.backend.empty if rows else job.backend.zeros, job.backend.zeros)
        shapes = (linear.hidden.shape, linear.weight.shape, linear.weight.shape[:1])
        self.gradients: list[Data | None] = [
            make(linear.hidden, shape, job.real) if is_wanted else None
            for make, shape, is_wanted in zip(makers, shapes, wanted, strict=True)
        ]

    def forward(self, at: tuple[Data, ...], counted: Data | None) -> Data:
        """Returns the logits of these rows. One that does not count may hold NaN, which a slope of 0 would keep."""
        backend, (hidden, weight, bias) = self._backend, self._linear
        inputs = backend.astype(hidden[at], self._dtype)
        self._inputs = inputs if counted is None else backend.where(counted[at][:, None], inputs, 0)
        logits = self.buffer[: inputs.shape[0]]
        for block in self._blocks:
            factor = backend.astype(weight[block], self._dtype).T
            backend.multiply(logits[:, block], self._inputs, factor, accumulates=False)
        if bias is not None:
            logits += backend.astype(bias, self._dtype)
        return logits

    def backward(self, at: tuple[Data, ...], slopes: Data) -> None:
        backend, weight, (of_hidden, of_weight, of_bias) = self._backend, self._linear.weight, self.gradients
        of_inputs = None if of_hidden is None else backend.zeros(slopes, self._inputs.shape, self._real)
        for block in self._blocks:
            if of_inputs is not None:
                factor = backend.astype(weight[block], self._dtype)
                backend.multiply(of_inputs, slopes[:, block], factor, accumulates=True)
            if of_weight is not None:
                backend.multiply(of_weight[block], slopes[:, block].T, self._inputs, accumulates=not self._is_first)
            if of_bias is not None:
                of_bias[block] += slopes[:, block].sum(0, dtype=self._real)
        if of_hidden is not None:
            of_hidden[at] = of_inputs
        self._is_first = False


def project(
    job: Job, linears: Sequence[Linear[Data]], counted: Data | None, operate: Callable[..., None], other_bytes: int = 0
) -> list[Data | None]:
    """Returns the wanted gradients.

    Args:
        counted: Which rows to visit, or None for all.
        operate: Takes the coordinates of a chunk's rows, and each head's logits. It keeps its own results, and replaces
            the logits by their gradient where any is wanted.
        other_bytes: What `operate` itself holds for each logit.
    """
    backend, (hidden, weight, _) = job.backend, linears[0]
    drops_rows = backend.drops_rows(hidden)
    coordinates = backend.coordinates(counted if drops_rows else None, tuple(hidden.shape[:-1]), hidden)
    count, widths = coordinates[0].shape[0], [each.weight.shape[1] for each in linears]

    chunk_bytes, block_elements, widest_block = _ON_CPU if backend.is_on_cpu(hidden) else _ON_DEVICE
    classes = job.split.widest if job.split else weight.shape[0]
    row_bytes = classes * (len(linears) * job.dtype.itemsize + other_bytes) + 4 * sum(widths) * job.real.itemsize
    chunks = ceil_div(count, max(1, min(_MOST_ROWS, chunk_bytes // (row_bytes or 1))))
    span = min(max(256, block_elements // (max(widths) or 1) // 256 * 256), widest_block)
    projections = [
        _Projection(job, each, job.wanted[3 * at : 3 * at + 3], ceil_div(count, chunks or 1), span)
        for at, each in enumerate(linears)
    ]
    for chunk in range(chunks):
        at = tuple(each[count * chunk // chunks : count * (chunk + 1) // chunks] for each in coordinates)
        logits = [each.forward(at, None if drops_rows else counted) for each in projections]
        operate(at, *logits)
        for projection, slopes in zip(projections, logits, strict=True):
            projection.backward(at, slopes)
    if backend.is_on_cpu(hidden):
        for each in projections:
            _cpu.discard(each.buffer)
    return [gradient for each in projections for gradient in each.gradients]
