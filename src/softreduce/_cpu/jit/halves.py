"""Conversions between float32 and the bits of float16 or bfloat16."""

from . import target
from .builder import Value

FORMATS = ("float16", "bfloat16")


def widen(raw: Value, format: str) -> Value:
    if format == "float16" and target.CONVERTS_HALVES:
        return raw.bitcast("float16").to("float32")
    bits = raw.to("int32", unsigned=True)
    if format == "bfloat16":
        return (bits << 16).bitcast()
    magnitude = (bits & 0x7FFF) << 13
    finite = (magnitude.bitcast() * 2.0**112).bitcast()
    return ((magnitude >= 0x7C00 << 13).select(magnitude | 0x7F800000, finite) | (bits & 0x8000) << 16).bitcast()


def _drop(bits: Value, count: int) -> Value:
    """Rounds the low bits away, with ties to even."""
    return (bits + (bits.shift_in_zeros(count) & 1) + (2 ** (count - 1) - 1)).shift_in_zeros(count)


def narrow(value: Value, format: str) -> Value:
    if format == "float16" and target.CONVERTS_HALVES:
        return value.to("float16").bitcast("int16")
    bits = value.bitcast()
    if format == "bfloat16":
        rounded = _drop(bits, 16)
    else:
        magnitude = bits & 0x7FFFFFFF
        normal = _drop(magnitude - (112 << 23), 13).minimum(0x7C00)
        tiny = (magnitude.bitcast() + 0.5).bitcast() - 0x3F000000  # Adding 0.5 rounds to the spacing of subnormals.
        rounded = (magnitude < 113 << 23).select(tiny, normal) | (bits.shift_in_zeros(16) & 0x8000)
    return (value != value).select(0x7FFF, rounded).to("int16")
