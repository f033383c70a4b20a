"""Conversions between float32 vectors and the bits of float16 or bfloat16, which Numba does not know."""

from llvmlite import ir

from . import target

FORMATS = ("float16", "bfloat16")


def _types(lanes: int) -> tuple[ir.VectorType, ...]:
    return tuple(ir.VectorType(each, lanes) for each in (ir.IntType(16), ir.IntType(32), ir.HalfType(), ir.FloatType()))


def widen(builder: ir.IRBuilder, raw: ir.Value, format: str) -> ir.Value:
    _, words, halves, floats = _types(raw.type.count)
    if format == "float16" and target.CONVERTS_HALVES:
        return builder.fpext(builder.bitcast(raw, halves), floats)
    bits = builder.zext(raw, words)
    if format == "bfloat16":
        return builder.bitcast(builder.shl(bits, words(16)), floats)
    magnitude = builder.shl(builder.and_(bits, words(0x7FFF)), words(13))
    finite = builder.bitcast(builder.fmul(builder.bitcast(magnitude, floats), floats(2.0**112)), words)
    special = builder.icmp_unsigned(">=", magnitude, words(0x7C00 << 13))
    magnitude = builder.select(special, builder.or_(magnitude, words(0x7F800000)), finite)
    return builder.bitcast(builder.or_(magnitude, builder.shl(builder.and_(bits, words(0x8000)), words(16))), floats)


def narrow(builder: ir.IRBuilder, value: ir.Value, format: str) -> ir.Value:
    """Rounds to nearest, ties to even."""
    shorts, words, halves, floats = _types(value.type.count)
    if format == "float16" and target.CONVERTS_HALVES:
        return builder.bitcast(builder.fptrunc(value, halves), shorts)

    def drop(bits: ir.Value, count: int) -> ir.Value:
        odd = builder.and_(builder.lshr(bits, words(count)), words(1))
        return builder.lshr(builder.add(builder.add(bits, odd), words(2 ** (count - 1) - 1)), words(count))

    bits = builder.bitcast(value, words)
    if format == "bfloat16":
        rounded = drop(bits, 16)
    else:
        magnitude = builder.and_(bits, words(0x7FFFFFFF))
        normal = drop(builder.sub(magnitude, words(112 << 23)), 13)
        normal = builder.select(builder.icmp_unsigned("<", normal, words(0x7C00)), normal, words(0x7C00))
        # Adding 0.5 rounds to the spacing of float16's subnormals.
        tiny = builder.bitcast(builder.fadd(builder.bitcast(magnitude, floats), floats(0.5)), words)
        is_tiny = builder.icmp_unsigned("<", magnitude, words(113 << 23))
        rounded = builder.select(is_tiny, builder.sub(tiny, words(0x3F000000)), normal)
        rounded = builder.or_(rounded, builder.and_(builder.lshr(bits, words(16)), words(0x8000)))
    return builder.trunc(builder.select(builder.fcmp_unordered("uno", value, value), words(0x7FFF), rounded), shorts)
