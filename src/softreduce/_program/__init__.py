"""Programs over a line, and the graphs that tracing them gives. This package imports nothing else of softreduce."""

from .graph import FOLDS, Graph, Level, Node, Operand, Output, Role, ancestors, computed_as, graph_of
from .line import Exponentials, Line
from .program import (
    RECORD_FIELDS,
    AtSource,
    Broadcast,
    Elements,
    Format,
    Lookup,
    PerChannel,
    PerHead,
    PerLine,
    PerPosition,
    PreciseElements,
    PrecisePerLine,
    Program,
    Record,
    Scalar,
    Total,
    flattened,
    program,
)
from .stages import Stage, merge_exponentials, split, split_after_folds
from .symbol import Symbol
from .totals import split_at_totals
from .tracing import DOUBTED, REFUSED, TracedLine, Tracing
