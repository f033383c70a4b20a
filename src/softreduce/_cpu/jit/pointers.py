"""Typed pointers for kernels. Loads and stores convert between the memory's format and the value's type."""

from ..._program import computed_as
from . import halves, target
from .builder import Builder, Number, Value, bits_of, type_of

_CACHE_LINE = 64


def first_lanes(code: Builder, count: Number, lanes: int) -> Value:
    """Returns the mask of the first `count` lanes."""
    return code.vector(range(lanes)) < (count.minimum(lanes) if isinstance(count, Value) else count)


class Pointer:
    """`p + n`, `p[i]` and `p[i] = x` count in elements. `p[i]` is an int64 or a float64."""

    def __init__(self, address: Value, format: str) -> None:
        self.code, self.address, self.format = address.code, address, format
        is_native = format in ("float32", "float64")
        self.stored = format if is_native else "int8" if format == "bool" else f"int{bits_of(format)}"

    @staticmethod
    def at(address: Value, format: str = "int64") -> "Pointer":
        """Returns a pointer to the address that an integer holds."""
        return Pointer(address.code.emit(f"inttoptr {address} to ptr", "pointer"), format)

    @staticmethod
    def on_stack(code: Builder, format: str, count: int) -> "Pointer":
        return Pointer(code.allocate(f"[{count} x {type_of(format)}]"), format)

    @property
    def number(self) -> Value:
        """The address as an integer."""
        return self.code.emit(f"ptrtoint {self.address} to i64", "int64")

    def __add__(self, offset: Number) -> "Pointer":
        step = self.code.convert(offset, "int64")
        return Pointer(
            self.code.emit(f"getelementptr {type_of(self.stored)}, {self.address}, {step}", "pointer"), self.format
        )

    def __getitem__(self, offset: Number) -> Value:
        value = (self + offset).load(0)
        return value.to("float64" if value.is_float else "int64")

    def __setitem__(self, offset: Number, value: Number) -> None:
        (self + offset).store(value if isinstance(value, Value) else self.code.convert(value, computed_as(self.format)))

    def read(self, lanes: int, count: Number | None = None, *, is_often_short: bool = False) -> Value:
        """Loads elements as they are stored. With a `count`, it reads no more than that, and the other lanes are 0.

        A whole vector is faster without a mask, so it takes a branch of its own, unless that would be mispredicted.
        """
        code = self.code
        if count is None or (isinstance(count, int) and count >= lanes):
            return code.emit(f"load {type_of(self.stored, lanes)}, {self.address}, align 1", self.stored, lanes)
        zeros = code.convert(0, self.stored, lanes)

        def masked() -> Value:
            if isinstance(count, Value) and not target.HAS_MASKED_MOVES:
                return first_lanes(code, count, lanes).select(self._read_lane_by_lane(lanes, count), zeros)
            arguments = [self.address, code.convert(1, "int32"), first_lanes(code, count, lanes), zeros]
            return code.call(f"llvm.masked.load.{zeros.suffix}.p0", arguments, self.stored, lanes)

        if not isinstance(count, Value) or (is_often_short and target.HAS_MASK_REGISTERS):
            return masked()
        result = code.variable(zeros)
        for is_whole in code.branches(count >= lanes):
            result.value = self.read(lanes) if is_whole else masked()
        return result.value

    def write(self, raw: Value, count: Number | None = None, *, is_often_short: bool = False) -> None:
        code = self.code
        if count is None or (isinstance(count, int) and count >= raw.lanes):
            code.do(f"store {raw}, {self.address}, align 1")
            return

        def masked() -> None:
            if isinstance(count, Value) and not target.HAS_MASKED_MOVES:
                self._write_in_halves(raw, count)
                return
            arguments = [raw, self.address, code.convert(1, "int32"), first_lanes(code, count, raw.lanes)]
            code.call(f"llvm.masked.store.{raw.suffix}.p0", arguments, None)

        if not isinstance(count, Value) or (is_often_short and target.HAS_MASK_REGISTERS):
            masked()
            return
        for is_whole in code.branches(count >= raw.lanes):
            self.write(raw) if is_whole else masked()

    def _or_spare(self, condition: Value, lanes: int) -> "Pointer":
        """Returns this pointer if the condition holds, and otherwise one to memory that means nothing."""
        return Pointer(
            condition.select(self.address, Pointer.on_stack(self.code, self.stored, lanes).address), self.format
        )

    def _read_lane_by_lane(self, lanes: int, count: Value) -> Value:
        """Lanes beyond the count read the last element again, which takes no branch."""
        source, last = self._or_spare(count > 0, 1), (count - 1).maximum(0)
        vector = self.code.convert(0, self.stored, lanes)
        for lane in range(lanes):
            element = (source + last.minimum(lane)).read(0)
            vector = self.code.emit(f"insertelement {vector}, {element}, i32 {lane}", self.stored, lanes)
        return vector

    def _write_in_halves(self, raw: Value, count: Value) -> None:
        """Stores a piece for each bit of a count below the lanes. Those of its zeros go nowhere, with no branch."""
        count, whole = count.maximum(0), Pointer.on_stack(self.code, self.stored, 2 * raw.lanes)
        whole.write(raw)
        for piece in [1 << bit for bit in range((raw.lanes - 1).bit_length())]:
            start = count & -(2 * piece)
            place = (self + start)._or_spare((count & piece) != 0, piece)
            # Volatile, or LLVM drops the store to nowhere and branches around the other.
            self.code.do(f"store volatile {(whole + start).read(piece)}, {place.address}, align 1")

    def decode(self, raw: Value) -> Value:
        if self.format in halves.FORMATS:
            return halves.widen(raw, self.format)
        return raw.to(computed_as(self.format), unsigned=self.format.startswith("u"))

    def encode(self, value: Value) -> Value:
        return (
            halves.narrow(value.to("float32"), self.format) if self.format in halves.FORMATS else value.to(self.stored)
        )

    def load(self, lanes: int, count: Number | None = None, *, is_often_short: bool = False) -> Value:
        return self.decode(self.read(lanes, count, is_often_short=is_often_short))

    def store(self, value: Value, count: Number | None = None, *, is_often_short: bool = False) -> None:
        self.write(self.encode(value), count, is_often_short=is_often_short)

    def clear(self, elements: Value) -> None:
        """Calls the C library's `memset`, which need not read the lines that it overwrites."""
        size = elements * (bits_of(self.stored) // 8)
        zero, is_volatile = self.code.convert(0, "int8"), self.code.convert(False, "bool")
        self.code.call("llvm.memset.p0.i64", [self.address, zero, size, is_volatile], None)

    def prefetch(self, elements: int = 1) -> None:
        """Asks for the cache lines of a later load. Any address is safe."""
        for offset in range(0, elements, 8 * _CACHE_LINE // bits_of(self.stored)):
            options = [self.code.convert(each, "int32") for each in (0, 3, 1)]  # Read, keep close, data.
            self.code.call("llvm.prefetch.p0", [(self + offset).address, *options], None)

    def fetch_add(self, amount: Number) -> Value:
        """Atomically adds to an int64, and returns its old value."""
        return self.code.emit(f"atomicrmw add {self.address}, {self.code.convert(amount, 'int64')} acq_rel", "int64")
