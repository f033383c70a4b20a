"""Every function by its definition, one group at a time, in extended precision. It shares no code with the library.

Gradients come with the sum of their terms' magnitudes, which is what their rounding errors are relative to.
"""

import numpy as np

EXACT = np.longdouble


def exact(x):
    return np.asarray(x).astype(EXACT)


def _members(length, index, size):
    if index is None:
        return [np.arange(length)]
    order = np.argsort(index, kind="stable")
    return np.split(order, np.searchsorted(index[order], np.arange(1, size)))[:size]


def per_row(function, axis, index, size, *arrays, table=None):
    """Applies `function` to each group's rows, with the axis first, and puts the results back in place."""
    arrays = [np.moveaxis(exact(each), axis, 0) for each in arrays]
    result = np.empty_like(arrays[0])
    for group, rows in enumerate(_members(len(result), index, size)):
        if len(rows):
            entry = [] if table is None else [np.moveaxis(exact(table), axis, 0)[group]]
            with np.errstate(all="ignore"):
                result[rows] = function(*[each[rows] for each in arrays], *entry)
    return np.moveaxis(result, 0, axis)


def per_group(function, empty, axis, index, size, *arrays):
    arrays = [np.moveaxis(exact(each), axis, 0) for each in arrays]
    members = _members(len(arrays[0]), index, size)
    result = np.full((len(members), *arrays[0].shape[1:]), empty, EXACT)
    for group, rows in enumerate(members):
        if len(rows):
            with np.errstate(all="ignore"):
                result[group] = function(*[each[rows] for each in arrays])
    return np.moveaxis(result, 0, axis)


def _log_mass(gaps):
    return np.log1p(np.exp(np.sort(gaps, 0)[:-1]).sum(0))


def log_softmax(x):
    peak = x.max(0)
    gaps = x - peak
    return np.where(peak == -np.inf, -np.inf, np.where(peak == np.inf, np.nan, gaps - _log_mass(gaps)))


def softmax(x):
    return np.exp(log_softmax(x))


def logsumexp(x):
    peak = x.max(0)
    return np.where(np.isinf(peak), peak, peak + _log_mass(x - peak))


def softmax_gradient(x, upstream, sign=-1):
    y = softmax(x)
    return y * (upstream + sign * (y * upstream).sum(0))


def log_softmax_gradient(x, upstream, sign=-1):
    upstream = np.where(x == -np.inf, 0, upstream)
    return upstream + sign * softmax(x) * upstream.sum(0)


def _surprisal(x):
    """Returns `-log(p)`, and 0 where `p` is 0."""
    return np.where(x == -np.inf, 0, -log_softmax(x))


def entropy(x):
    return (softmax(x) * _surprisal(x)).sum(0)


def entropy_gradient(x, upstream, sign=-1):
    return softmax(x) * (_surprisal(x) + sign * entropy(x)) * upstream


def _log_ratios(x, y):
    """Returns both softmaxes and `log(p / q)`. Where they nearly agree, the caller allows for the cancellation."""
    return softmax(x), softmax(y), np.where(x == -np.inf, 0, log_softmax(x) - log_softmax(y))


def kl_divergence(x, y):
    """Returns the divergence along the first axis, and for each argument its gradient and that one's magnitude."""
    p, q, ratios = _log_ratios(x, y)
    value = (p * ratios).sum(0)
    excess = np.where(p == 0, q, p * np.expm1(-np.maximum(ratios, -9000)))
    return value, (p * (ratios - value), p * (abs(ratios) + (p * abs(ratios)).sum(0))), (excess, p + q)


def js_divergence(x, y, beta):
    mixture = np.logaddexp(log_softmax(x) + np.log(EXACT(beta)), log_softmax(y) + np.log1p(-EXACT(beta)))
    (first, of_x, _), (second, of_y, _) = kl_divergence(x, mixture), kl_divergence(y, mixture)
    scaled = [tuple(each * share for each in pair) for pair, share in [(of_x, beta), (of_y, 1 - EXACT(beta))]]
    return beta * first + (1 - EXACT(beta)) * second, *scaled


def _focal(logs, gamma):
    """Returns `-(1 - p)**gamma * log(p)`, and its slope along `-log(p)`."""
    if not gamma:
        return -logs, np.ones_like(logs)
    miss = -np.expm1(logs)
    with np.errstate(all="ignore"):
        slope = miss**gamma - gamma * miss ** (gamma - 1) * np.where(logs == -np.inf, 0, np.exp(logs) * logs)
    return -(miss**gamma) * logs, np.where(miss == 0, 0, slope)


def binary_cross_entropy(
    logits, target, *, pos_weight=1, weight=1, sample_weight=1, focal_gamma=0, label_smoothing=0, reduction="mean"
):
    """Returns the loss, its gradient, and the gradient's magnitude."""
    x, kept = exact(logits), exact(target) != -100
    on = exact(target) * (1 - EXACT(label_smoothing)) + EXACT(label_smoothing) / 2
    log_p, log_not_p, share = -np.logaddexp(0, -x), -np.logaddexp(0, x), exact(sample_weight) * kept
    factor = exact(weight) * share / (share.sum() if reduction == "mean" else 1)
    (if_on, on_slope), (if_off, off_slope) = _focal(log_p, focal_gamma), _focal(log_not_p, focal_gamma)
    on, off = factor * exact(pos_weight) * on, factor * (1 - on)
    losses, down, up = on * if_on + off * if_off, on * on_slope * np.exp(log_not_p), off * off_slope * np.exp(log_p)
    return losses if reduction == "none" else losses.sum(), up - down, abs(up) + abs(down)


def _first(x, position):
    return np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1)) == position


def _std_gradient(x):
    return np.where(x.std(0) == 0, 0, (x - x.mean(0)) / len(x) / x.std(0))


def _product_gradient(x):
    ones = np.ones_like(x[:1])
    before, after = (np.concatenate([ones, each.cumprod(0)[:-1]]) for each in (x, x[::-1]))
    return before * after[::-1]


# Each reduction, its value for an empty group, and its derivative.
REDUCTIONS = {
    "sum": (lambda x: x.sum(0), 0, np.ones_like),
    "mean": (lambda x: x.mean(0), None, lambda x: np.ones_like(x) / len(x)),
    "prod": (lambda x: x.prod(0), 1, _product_gradient),
    "min": (lambda x: x.min(0), None, lambda x: _first(x, x.argmin(0))),
    "max": (lambda x: x.max(0), None, lambda x: _first(x, x.argmax(0))),
    "var": (lambda x: x.var(0), None, lambda x: 2 * (x - x.mean(0)) / len(x)),
    "std": (lambda x: x.std(0), None, _std_gradient),
    "logsumexp": (logsumexp, -np.inf, softmax),
}


def group_reduce(x, index, how, axis, size, fill=0):
    if how in ("argmin", "argmax"):
        shape = [-1 if k == axis else 1 for k in range(x.ndim)]
        places = np.broadcast_to(np.arange(len(index)).reshape(shape), x.shape)

        def pick(rows, places):
            return np.take_along_axis(places, getattr(rows, how)(0)[None], 0)[0]

        return per_group(pick, len(index), axis, index, size, x, places).astype(np.int64)
    function, empty, _ = REDUCTIONS[how]
    return per_group(function, fill if empty is None else empty, axis, index, size, x)


def group_reduce_gradient(x, index, how, axis, size, upstream):
    return per_row(lambda x, entry: REDUCTIONS[how][2](x) * entry, axis, index, size, x, table=upstream)


def cross_entropy(
    logits,
    target,
    weight=None,
    *,
    axis=1,
    upstream=1,
    ignore_index=-100,
    reduction="mean",
    label_smoothing=0.0,
    sample_weight=None,
    temperature=1.0,
    softcap=None,
    z_loss=0.0,
    focal_gamma=0.0,
):
    """Returns the loss, its gradient, and the gradient's magnitude."""
    z = np.moveaxis(exact(logits), axis, 0) / EXACT(temperature)
    slope = np.ones_like(z) / EXACT(temperature)
    if softcap:
        z, slope = softcap * np.tanh(z / softcap), slope / np.cosh(z / softcap) ** 2
    weight = np.ones(len(z), EXACT) if weight is None else exact(weight)
    weight = weight.reshape(-1, *[1] * (z.ndim - 1))
    if np.ndim(target) == z.ndim:
        wanted, kept, share = np.moveaxis(exact(target), axis, 0), 1, np.ones(z.shape[1:], EXACT)
    else:
        kept = target != ignore_index
        wanted = exact(_first(z, target) & kept)
        share = (wanted * weight).sum(0)
    mass = (wanted * (1 - EXACT(label_smoothing)) + EXACT(label_smoothing) / len(z)) * weight * kept
    factor = np.ones_like(share) if sample_weight is None else exact(sample_weight)
    if reduction == "mean":
        factor = factor / (factor * share).sum() if (factor * share).sum() else 0 * factor
    logs, normaliser = log_softmax(z), logsumexp(z)
    each, steepness = _focal(logs, focal_gamma)
    losses = ((mass * np.where(mass == 0, 0, each)).sum(0) + z_loss * share * normaliser**2) * factor
    mass = mass * steepness
    # `mass.sum() * p - mass`, written so that it does not cancel where p is nearly 1.
    terms = [np.exp(logs) * (mass.sum(0) - mass), mass * np.expm1(logs), 2 * z_loss * share * normaliser * np.exp(logs)]
    gradient, magnitude = sum(terms) * factor * upstream * slope, sum(map(abs, terms)) * abs(factor * upstream)
    loss = losses if reduction == "none" else losses.sum()
    return loss, np.moveaxis(gradient, 0, axis), np.moveaxis(magnitude / temperature, 0, axis)


def edge_sum(terms, index, size):
    return group_reduce(terms, index, "sum", 0, size)
