"""The statistics of tokens, from 2-D logits and checked class ids."""

from typing import Any

from .._engine import Engine
from .._math import tokens as programs
from .._program import RECORD_FIELDS
from .._types import Data, LossOptions, Split
from .losses import options_of, precise_format

_OF_A_SHARD = ("peaks", "rests", "class_gaps", "power_gaps", "has_class", "highest")


def token_statistics(
    engine: Engine, logits: Data, ids: Data, options: LossOptions, split: Split | None = None
) -> tuple[Data, Data, Data, Data]:
    """Returns the log-probability, the entropy and the best class, each with an axis of length 1; and the record."""
    if split is None:
        chosen = options_of(options, logits.shape[-1])
        return engine.run(programs.statistics, logits.ndim - 1, None, logits=logits, ids=ids, options=chosen)
    first, classes = split.shard
    floats = engine.empty(logits, (len(_OF_A_SHARD), logits.shape[0]), precise_format(logits))
    *_, best = engine.run(
        programs.statistics_of_shard,
        1,
        None,
        out=[floats[:RECORD_FIELDS], floats[-2], floats[-1], None],
        logits=logits,
        ids=ids,
        options=options_of(options, classes, first),
    )
    stacked = split.exchange(floats)
    parts: dict[str, Any] = {name: stacked[:, field] for field, name in enumerate(_OF_A_SHARD)}
    parts["best"] = split.exchange(best.reshape(-1))
    return engine.run(programs.statistics_of_shards, 0, None, **parts, ids=ids, options=options_of(options, classes))


def replace_by_token_gradient(
    engine: Engine, logits: Data, ids: Data, record: Data, grads: Data, options: LossOptions, split: Split | None
) -> None:
    """`grads` stacks the upstream gradients of the log-probability and of the entropy."""
    first, classes = (None, logits.shape[1]) if split is None else split.shard
    operands: dict[str, Any] = {"ids": ids, "record": record, "of_log_prob": grads[0], "of_entropy": grads[1]}
    chosen = options_of(options, classes, first)
    engine.run(programs.statistics_gradient, 1, None, out=[logits], logits=logits, **operands, options=chosen)
