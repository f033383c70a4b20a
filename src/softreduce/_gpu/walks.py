"""The Triton text that finds a tile's place in the data.

A line longer than `piece` is cut wherever its rows cross a multiple of `piece`. The host does not know where such hubs
lie among groups, but at most two touch any piece: one that holds its first row, and one that starts later. So each
piece has two slots in a table of partial results. What is known of a whole hub is kept in its first slot.

The text defines these names for the rest of a step:

| Name | Meaning |
|---|---|
| `outer_at`, `group`, `row`, `head`, `column` | Coordinates |
| `start`, `stop` | The line's places in the sorted order of rows |
| `inside`, `has_row`, `has_head`, `has_column` | Whether each coordinate exists |
| `slot`, `first_slot` | Rows of the tables that steps pass to each other |
"""

from .expressions import SINGLE, filled, type_name
from .layouts import Variant
from .tiles import Step, Walk


def _range(length: int, axis: int) -> str:
    return f"tl.arange(0, {length})[{', '.join(':' if each == axis else 'None' for each in range(4))}]"


def columns(variant: Variant) -> list[str]:
    """Also defines `tile`, which numbers the tiles of lines."""
    heads, channels = variant.tiling.heads, variant.tiling.channels
    if dict(variant.constants).get("inner") == 1:
        return [
            "tile = tl.program_id(0).to(tl.int64)",
            f"head = {filled(0, 'int32', SINGLE)}",
            "column = head",
            f"has_head = {filled(True, 'bool', SINGLE)}",
            "has_column = has_head",
        ]
    return [
        f"channel_blocks = tl.maximum((channels + {channels - 1}) // {channels}, 1)",
        f"blocks = (heads + {heads - 1}) // {heads} * channel_blocks",
        "tile = (tl.program_id(0) // blocks).to(tl.int64)",
        "block = tl.program_id(0) % blocks",
        f"head = block // channel_blocks * {heads} + {_range(heads, 2)}",
        f"channel = block % channel_blocks * {channels} + {_range(channels, 3)}",
        "column = head * channels + channel",
        "has_head = head < heads",
        "has_column = has_head & (channel < channels)",
    ]


def lines(variant: Variant, step: Step) -> list[str]:
    piece, position = variant.tiling.piece, type_name(variant.position)
    if step.walk is Walk.ROWS:
        parts = f"(length + {step.rows - 1}) // {step.rows}"
        bounds = [f"start = part * {step.rows}", "stop = length"]
    elif variant.index_format is None:
        parts, bounds = _whole_axes(step.walk, piece)
    else:
        parts, bounds = _groups(step.walk, piece, variant.is_sorted)
    text = [] if piece is None else [f"pieces = (length + {piece - 1}) // {piece}"]
    text += [f"item = tile * {step.lines} + {_range(step.lines, 0)}", f"inside = item < outer * ({parts})"]
    if parts == "1":
        text += ["outer_at = item"]
    elif "outer" in dict(variant.constants):
        text += ["outer_at = item * 0", "part = item"]
    else:
        text += [f"outer_at = item // ({parts})", f"part = item % ({parts})"]
    if variant.index_format is None:
        text += ["group: tl.constexpr = 0"]
    return [*text, *bounds, f"start = start.to({position})", f"stop = stop.to({position})"]


def _whole_axes(walk: Walk, piece: int | None) -> tuple[str, list[str]]:
    """Returns how many parts each outer item has, and the text for their bounds."""
    if walk is Walk.LINES:
        return "1", ["start = tl.full((), 0, tl.int32)", "stop = length"]
    slots = ["slots = pieces", "first_slot: tl.constexpr = 0"]
    if walk is Walk.MERGE:
        return "1", [*slots, "start = tl.full((), 0, tl.int32)", "stop = pieces"]
    return "pieces", [*slots, "slot = part", f"start = part * {piece}", f"stop = tl.minimum(start + {piece}, length)"]


def _groups(walk: Walk, piece: int | None, is_sorted: bool) -> tuple[str, list[str]]:
    bounds = ["begin = tl.load(starts + group, inside, 0)", "end = tl.load(starts + group + 1, inside, 0)"]
    if walk is Walk.LINES:
        short = [] if piece is None else [f"inside = inside & (end - begin <= {piece})"]
        return "size", ["group = part", *bounds, *short, "start = begin", "stop = end"]
    assert piece is not None
    hub = [
        f"group = tl.load(index + {'probe' if is_sorted else 'tl.load(order + probe, inside, 0)'}, inside, 0)",
        "group = group.to(tl.int64)",
        *bounds,
        f"inside = inside & (end - begin > {piece})",
        "slots = 2 * pieces",
        f"first_slot = begin // {piece} * 2 + (begin % {piece} != 0).to(tl.int64)",
    ]
    if walk is Walk.MERGE:  # A hub that starts in a piece also holds its last row.
        return "pieces", [
            f"probe = tl.minimum((part + 1) * {piece}, length) - 1",
            *hub,
            f"inside = inside & (begin // {piece} == part)",
            "start = part",
            f"stop = (end + {piece - 1}) // {piece}",
        ]
    return "2 * pieces", [
        "slot = part",
        f"piece_start = slot // 2 * {piece}",
        f"piece_stop = tl.minimum(piece_start + {piece}, length)",
        "probe = tl.where(slot % 2 == 0, piece_start, piece_stop - 1)",
        *hub,
        "inside = inside & ((slot % 2 == 0) | (begin > piece_start))",
        "start = tl.maximum(begin, piece_start)",
        "stop = tl.minimum(end, piece_stop)",
    ]


def rows(variant: Variant, step: Step) -> list[str]:
    """Outside a step that holds its lines, this is the start of a loop's body, which has come as far as `offset`."""
    text = [
        f"place = {'start' if step.holds else 'start + offset'} + {_range(step.rows, 1)}",
        "has_row = inside & (place < stop)",
    ]
    if step.walk is Walk.MERGE:
        return [*text, "slot = place" if variant.index_format is None else "slot = tl.maximum(2 * place, first_slot)"]
    if variant.is_sorted or step.walk is Walk.ROWS:
        text += ["row = place"]
    else:
        text += [f"row = tl.load(order + place, has_row, 0).to({type_name(variant.position)})"]
    if variant.index_format is not None and step.walk is Walk.ROWS:
        text += ["group = tl.load(index + row, has_row, 0).to(tl.int64)", "inside = has_row"]
    if variant.source_format is not None:
        text += ["source_row = tl.load(source + row, has_row, 0).to(tl.int64)"]
    return text
