"""Writes the body of one step: the passes of its graph, with their loads, folds and stores."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from .._program import FOLDS, Level, Node, Operand, Output, Role, ancestors
from . import walks
from .expressions import JOINS, REDUCTIONS, SINGLE, expression, filled, type_name
from .layouts import Variant
from .tiles import Step, Walk


def stored_as(format: str) -> str:
    return "int8" if format == "bool" else format


class StepWriter:
    """`tables` names the operands that steps pass to each other, in their order in the scratch memory."""

    def __init__(self, variant: Variant, step: Step, tables: Sequence[str]) -> None:
        self._variant, self._step, self._tables = variant, step, tables
        self._shape = (step.lines, step.rows, variant.tiling.heads, variant.tiling.channels)
        self._text: list[str] = []
        self._indent = ""
        self._names: dict[Node, str] = {}
        self._numbers = itertools.count()

    def body(self) -> list[str]:
        step, graph = self._step, self._step.graph
        self._write(*walks.columns(self._variant), *walks.lines(self._variant, step))
        if step.holds:
            self._write(*walks.rows(self._variant, step))
        else:
            self._write("longest = tl.max(tl.where(inside, stop - start, 0))")
        if step.walk in (Walk.PIECES, Walk.MERGE) and self._variant.index_format is not None:
            self._write("if longest > 0:")  # Most slots hold no hub.
            self._indent += "    "
        if graph.needed is not None:
            self._value(graph.needed)

        # Elements are written in the last pass, since they may replace an operand.
        passes: list[tuple[list[Node], list[Output]]] = [(folds, []) for folds in graph.passes()]
        if graph.element_outputs:
            if not graph.writes_early:
                passes.append(([], []))
            passes[-1][1].extend(graph.element_outputs)
        for folds, outputs in passes:
            for count in (each for each in folds if each.op == "count"):
                self._names[count] = self._assign(f"(stop - start).to({type_name(count.dtype)})")
            self._pass([each for each in folds if each.op != "count"], outputs)
        for output in graph.line_outputs:
            self._store(output)
        return self._text

    def _write(self, *text: str) -> None:
        self._text += [self._indent + each for each in text]

    def _assign(self, text: str) -> str:
        name = f"v{next(self._numbers)}"
        self._write(f"{name} = {text}")
        return name

    def _pass(self, folds: list[Node], outputs: list[Output]) -> None:
        if self._step.holds:
            for fold in folds:
                self._names[fold] = self._reduce(fold, self._term(fold))
            for output in outputs:
                self._store(output)
        elif folds or outputs:
            # Each lane folds by itself, so that threads need to meet only after the loop.
            lanes = {fold: self._assign(filled(fold.start, fold.dtype, self._shape)) for fold in folds}
            with self._loop([*[fold.arguments[0] for fold in folds], *[each.value for each in outputs]]):
                for fold, name in lanes.items():
                    self._write(f"{name} = {JOINS[fold.op].format(name, self._term(fold))}")
                for output in outputs:
                    self._store(output)
            for fold, name in lanes.items():
                self._names[fold] = self._reduce(fold, name)

    @contextlib.contextmanager
    def _loop(self, roots: list[Node]) -> Iterator[None]:
        """First computes what the roots need and the rows do not change."""
        for each in ancestors(roots, self._names.__contains__):
            if each.level is not Level.ELEMENT:
                self._value(each)
        names, indent = dict(self._names), self._indent
        # Triton 3.6's interpreter cannot take a loaded bound in `range`.
        self._write(f"offset = {filled(0, self._variant.position)}", "while offset < longest:")
        self._indent += "    "
        self._write(*walks.rows(self._variant, self._step))
        yield
        self._write(f"offset += {self._step.rows}")
        self._names, self._indent = names, indent

    def _term(self, fold: Node) -> str:
        term, mask = self._value(fold.arguments[0]), "has_row & has_column"
        loaded = [each for each in self._step.graph.nodes if each.op == "input" and each.level is Level.ELEMENT]
        if loaded and set(loaded).isdisjoint(ancestors(fold.arguments, lambda each: each.op in FOLDS)):
            # Triton 3.6 would give every thread the whole tile of a term that comes from no load. This test is
            # always true, and LLVM removes it, but it ties the term to the data's layout.
            data = self._value(loaded[0])
            mask += f" & (({data} == {data}) | ({data} != {data}))"
        return self._assign(f"tl.where({mask}, {term}, {filled(fold.start, fold.dtype)})")

    def _reduce(self, fold: Node, tile: str) -> str:
        if fold.op in REDUCTIONS:
            return self._assign(f"{REDUCTIONS[fold.op]}({tile}, 1, keep_dims=True)")
        # In pairs, since the interpreter would run `tl.reduce` with a function of ours one element at a time.
        lines, rows, heads, channels = self._shape
        while rows := rows // 2:
            pairs = f"tl.permute(tl.reshape({tile}, {(lines, rows, 2, heads, channels)}), (0, 1, 3, 4, 2))"
            self._write(f"{tile}_even, {tile}_odd = tl.split({pairs})")
            tile = self._assign(JOINS[fold.op].format(f"{tile}_even", f"{tile}_odd"))
        return tile

    def _value(self, root: Node) -> str:
        for node in ancestors([root], self._names.__contains__):
            if node not in self._names:
                arguments = [self._names[each] for each in node.arguments]
                is_loaded = node.op in ("input", "lookup")
                self._names[node] = self._assign((self._load if is_loaded else expression)(node, arguments))
        return self._names[root]

    def _load(self, node: Node, ids: list[str]) -> str:
        operand, dtype = node.operand, type_name(node.dtype)
        if operand.role is Role.NUMBER:
            return f"tl.full({SINGLE}, {operand.name}_number, {dtype})"
        if operand.role is Role.SCALAR:
            return f"tl.full({SINGLE}, tl.load({operand.name}_ptr).to({dtype}), {dtype})"
        if ids:
            address = f"{operand.name}_ptr + {ids[0]}"
            mask = f"{'has_row' if node.level is Level.ELEMENT else 'inside'} & has_column"
        else:
            address, mask = self._address(operand)
        if operand.role is Role.ELEMENTS and (needed := self._step.graph.needed) is not None:
            mask += f" & {self._names[needed]}"
        return f"tl.load({address}, {mask}, {'0.0' if 'float' in operand.format else '0'}).to({dtype})"

    def _store(self, output: Output) -> None:
        value, format = self._value(output.value), stored_as(output.operand.format)
        if format in ("float16", "bfloat16"):
            value += ".to(tl.float32)"
        address, mask = self._address(output.operand)
        self._write(f"tl.store({address}, {value}.to(tl.{format}), {mask})")

    def _address(self, operand: Operand) -> tuple[str, str]:
        """Returns the pointers to a tile of the operand, and where they may be followed."""
        pointer, role, row = f"{operand.name}_ptr", operand.role, "row.to(tl.int64)"
        mask = "has_row & has_column" if role in (Role.ELEMENTS, Role.AT_SOURCE) else "inside & has_column"
        if operand.name in self._tables:
            table = f"scratch + {self._tables.index(operand.name)} * outer * slots * inner"
            slot = "slot" if operand.name.startswith("partial") else "first_slot"
            pointer = f"({table}).to(tl.pointer_type(tl.{stored_as(operand.format)}))"
            return f"{pointer} + (outer_at * slots + {slot}) * inner + column", mask
        if role is Role.ELEMENTS:
            return f"{pointer} + {self._element_offset(operand.name, row)}", mask
        if role in (Role.PER_LINE, Role.RECORD):
            field = f"{operand.field} * outer + " if operand.field else ""
            return f"{pointer} + (({field}outer_at) * size + group) * inner + column", mask
        return {
            Role.PER_POSITION: (
                f"{pointer} + row",
                "place < stop" if self._variant.index_format is None else "has_row",
            ),
            Role.AT_SOURCE: (f"{pointer} + source_row * inner + column", mask),
            Role.PER_HEAD: (f"{pointer} + {row} * heads + head", "has_row & has_head"),
            Role.PER_CHANNEL: (f"{pointer} + column", "has_column"),
        }[role]

    def _element_offset(self, name: str, row: str) -> str:
        strided = next((each for each in self._variant.strided if each.name == name), None)
        if strided is None:
            return f"outer_at * length * inner + {row} * inner + column"
        outer = f"outer_at * {name}_outer_stride"
        if strided.has_batch:
            batch = f"{name}_batch_length"
            outer = f"outer_at // {batch} * {name}_outer_stride + outer_at % {batch} * {name}_batch_stride"
        rows = row if strided.has_adjacent_rows else f"{row} * {name}_row_stride"
        return f"{outer} + {rows} + column * {strided.column_stride}"
