"""Tracing a program gives its graph, and a mistake in one raises an error that says what to write."""

import math

import numpy as np
import pytest

from softreduce._math.softmax import softmax
from softreduce._program import Elements, Format, Line, PerLine, Tracing, program, split_at_totals


def trace(body, result=Elements):
    def mistaken(line: Line, x: Elements, grad: PerLine) -> result:
        return body(line, x, grad)

    return program(mistaken).trace({"x": Format("float32"), "grad": Format("float32")}, Tracing())


def trace_softmax(dtype="float32", where=None, scale=1.0):
    return softmax.trace({"x": Format(dtype), "where": where, "scale": scale}, Tracing())


def test_folds_fall_into_passes_by_their_depth():
    assert [[fold.op for fold in each] for each in trace_softmax().passes()] == [["max"], ["sum"]]
    graph = trace(lambda line, x, grad: line.sum(x) + line.sum(x * grad), PerLine)
    assert [len(each) for each in graph.passes()] == [2]


def test_a_graph_depends_on_types_and_options_but_not_on_numbers():
    assert trace_softmax(scale=0.5) is trace_softmax(scale=2.0)
    graphs = [trace_softmax(), trace_softmax("bfloat16"), trace_softmax(where=Format("bool"))]
    assert len({each.text for each in graphs}) == 3


@pytest.mark.parametrize(
    "body, error, message",
    [
        (lambda line, x, grad: x if x > 0 else -x, TypeError, r"cannot use `if`.*Use \.where\(\)"),
        (lambda line, x, grad: x.where((x > 0) and (x < 1), 0), TypeError, "`and`.*&"),
        (lambda line, x, grad: max(x, 0), TypeError, "cannot use `if`"),
        (lambda line, x, grad: math.exp(x), TypeError, "no value while a program is traced.*not math's"),
        (lambda line, x, grad: x.sigmoid(), AttributeError, "no 'sigmoid'.*abs, sqrt"),
        (lambda line, x, grad: x * np.ones(3), TypeError, "symbols and Python numbers, and not with ndarray"),
        (lambda line, x, grad: line.sum(grad), TypeError, "sum needs a number for each element"),
        (lambda line, x, grad: line.sum(line.sum(x)), TypeError, "sum needs a number for each element"),
        (lambda line, x, grad: line.sum(x > 0), TypeError, r"Convert booleans with \.to\(\)"),
        (lambda line, x, grad: (x > 0) + (x > 1), TypeError, "cannot add booleans"),
        (lambda line, x, grad: line.position / 2, TypeError, "div needs floats, and not int32"),
        (lambda line, x, grad: x.where(x, 0), TypeError, "must be a comparison"),
        (lambda line, x, grad: line.exp(x, grad), TypeError, "scale of exp must be the same for all lines"),
        (lambda line, x, grad: line.needed_only_if(line.sum(x) > 0), TypeError, "before any of its elements is read"),
        (lambda line, x, grad: line.total(x), TypeError, "total needs a number for each line"),
        (lambda line, x, grad: 1.0, TypeError, "mistaken must return symbols, and not float"),
    ],
)
def test_mistakes(body, error, message):
    with pytest.raises(error, match=message):
        trace(body)


def test_a_result_in_the_wrong_place():
    with pytest.raises(TypeError, match="mistaken returns a value for each element, where it declares one for each"):
        trace(lambda line, x, grad: x - line.sum(x), PerLine)


def test_a_total_that_the_lines_use_is_taken_before_them():
    before, lines, after = split_at_totals(trace(lambda line, x, grad: x / line.total(grad)))
    assert [each.name for each in before.inputs] == ["grad"]
    assert ([each.name for each in lines.inputs], after) == (["x", "total0"], None)
    with pytest.raises(TypeError, match="cannot depend on a fold"):
        split_at_totals(trace(lambda line, x, grad: x / line.total(line.sum(x))))
