"""Exact least-absolute-deviation and quantile fits of many small problems, by walking along edges.

It is the simplex method with long steps (Barrodale and Roberts 1973; Koenker and d'Orey 1987). A vertex holds
p residuals at zero, an edge releases one of them, and a step goes to the lowest point along that edge.
Columns, residuals and weights must be of about unit size.
"""

from typing import NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from xband.numerics.arrays import Bools, Floats, Ints
from xband.numerics.jit import kernel, summing_kernel

JITTER = 1e-10  # of the residuals, so that ties cannot halt the walk
WEIGHT_JITTER = 1e-7  # picks one of several equally good fits, which rounding would otherwise do
NEGLIGIBLE = 1e-10  # a slope of the loss, or an entry of an edge
PAST_TIES = 1e-6  # a move of the fit that is large against the jitter, and small against the data
# The loss has a steepest slope, which only outliers decide. A pull stays within this share of it.
STEEPEST = 0.95
NONE = cast(int, np.int64(-1))  # no row or edge. For a plain -1, numba would compile its callees again

Columns: TypeAlias = tuple[Floats, Floats, Ints]  # (q, n) own columns, and the table and codes of the others


class _Tableau(NamedTuple):
    """Of m rows. One without a ``jump`` only follows the fit, and pulls at it by its ``high``."""

    edges: Floats  # (p, m): how the fit moves along each edge
    left: Floats  # (m,) residuals
    side: Floats  # (m,) their signs; 0 for those that are held
    high: Floats  # (m,) slope of the loss in a positive residual
    jump: Floats  # (m,) how much less it is in a negative one
    held: Ints  # (p,) the row of each edge; -1 if it has none yet, or the columns are redundant
    descent: Floats  # (p,) how fast the loss of the rows that are not held falls along each edge
    distances: Floats  # this and the rest are scratch
    order: Ints
    near: NDArray[np.uint8]


@kernel
def _tableau(p: int, m: int) -> _Tableau:
    left, side, high, jump, distances = np.zeros(m), np.zeros(m), np.zeros(m), np.zeros(m), np.zeros(m)
    held, order, near = np.empty(p, np.int64), np.empty(m + 8, np.int64), np.zeros(m // 8 * 8 + 8, np.uint8)
    return _Tableau(np.zeros((p, m)), left, side, high, jump, held, np.zeros(p), distances, order, near)


@kernel
def _jitters(count: int) -> Floats:
    """Fixed numbers about zero, on no line or curve that a fit could follow (Park and Miller's generator)."""
    found, state = np.empty(count), 1
    for t in range(count):
        state = state * 48271 % 2147483647
        found[t] = state / 2147483647 - 0.5
    return found


@kernel
def _hold(at: _Tableau, a: int, row: int) -> None:
    """Move along edge ``a`` until the row's residual is zero, and turn the other edges to keep it so."""
    edges, edge, left, descent = at.edges, at.edges[a], at.left, at.descent
    scale, distance = 1 / edge[row], left[row]
    for t in range(len(edge)):
        edge[t] *= scale
        left[t] -= distance * edge[t]
    descent[a] *= scale
    at.held[a], at.side[row], left[row], edge[row] = row, 0.0, 0.0, 1.0
    for b in range(len(descent)):
        factor = edges[b, row]
        if b != a and abs(factor) > 1e-14:  # categories leave most edges as they are
            for t in range(len(edge)):
                edges[b, t] -= factor * edge[t]
            descent[b] -= factor * descent[a]


@summing_kernel
def _take_sides(at: _Tableau) -> None:
    scores = at.distances
    for t in range(len(scores)):
        at.side[t] = -1.0 if at.left[t] < 0 else 1.0
        scores[t] = at.high[t] - at.jump[t] * (at.left[t] < 0)
    for row in at.held:
        if row >= 0:
            at.side[row] = scores[row] = 0.0
    for a, edge in enumerate(at.edges):
        total = 0.0
        for t in range(len(scores)):
            total += scores[t] * edge[t]
        at.descent[a] = total


@kernel
def _pull(at: _Tableau, row: int, high: float, jump: float) -> None:
    """Give a row another loss."""
    change = high - at.high[row] - (jump - at.jump[row]) * (at.side[row] < 0) if at.side[row] else 0.0
    at.high[row], at.jump[row] = high, jump
    for a in range(len(at.held)):
        at.descent[a] += change * at.edges[a, row]


@kernel
def _rows_ahead(at: _Tableau, a: int, sign: float, reach: float) -> tuple[int, float]:
    """List the rows whose residuals change sign within ``reach``. Gives their count and added slope."""
    edge, left, side, jump, distances, order = at.edges[a], at.left, at.side, at.jump, at.distances, at.order
    near, words, count, rise = at.near, at.near.view(np.uint64), 0, 0.0
    for t in range(len(edge)):  # this loop is vectorised, and the next passes over eight rows at a time
        rate = sign * side[t] * edge[t]
        near[t] = (side[t] * left[t] <= reach * rate) & (rate > NEGLIGIBLE)
    for word in range(len(words)):
        if words[word]:
            for t in range(8 * word, 8 * word + 8):
                order[count] = t
                count += near[t]
    listed = 0
    for i in range(count):
        t = order[i]
        if jump[t] > 0:
            distances[listed], order[listed] = sign * left[t] / edge[t], t
            listed, rise = listed + 1, rise + jump[t] * abs(edge[t])
    return listed, rise


@kernel
def _lowest(at: _Tableau, a: int, count: int, fall: float) -> int:
    """The place of the listed row at which the loss stops falling. Selection puts nearer ones before it."""
    distances, order, edge, jump, start, stop = at.distances, at.order, at.edges[a], at.jump, 0, count
    while stop - start > 1:
        chosen, last = start + int(0.618 * (stop - start)), stop - 1  # off centre, where a curve would peak
        pivot, row = distances[chosen], order[chosen]
        distances[chosen], order[chosen] = distances[last], order[last]
        below, rise = start, 0.0
        for i in range(start, last):
            distance, other = distances[i], order[i]
            nearer = (distance < pivot) | ((distance == pivot) & (other < row))
            distances[i], order[i] = distances[below], order[below]
            distances[below], order[below] = distance, other
            below += nearer
            rise += nearer * jump[other] * abs(edge[other])
        distances[last], order[last] = distances[below], order[below]
        distances[below], order[below] = pivot, row
        if rise >= fall and below > start:
            stop = below
            continue
        fall -= rise + jump[row] * abs(edge[row])
        if fall <= 0 or below == last:
            return below
        start = below + 1
    return start


@kernel
def _walk(at: _Tableau, pulled: int) -> bool:
    """To the least loss. If that has no floor, the row ``pulled`` pulls less. False if it did not end."""
    edges, _, side, high, jump, held, descent, distances, order, _ = at
    p, reach = len(held), 0.1
    for turn in range(200 * (p + 5)):
        a, sign, fall = NONE, 0.0, NEGLIGIBLE
        if turn < p:  # each edge first finds a row
            if held[turn] >= 0:
                continue
            a, sign, fall = turn, -1.0 if descent[turn] < 0 else 1.0, abs(descent[turn])
        else:
            for b in range(p):
                if held[b] >= 0:
                    down = -descent[b] - high[held[b]]
                    up = -down - jump[held[b]]
                    if max(up, down) > fall:
                        a, sign, fall = b, 1.0 if up > down else -1.0, max(up, down)
            if a < 0:
                return True
        # A step seldom passes more than a few rows, so they are first sought about as far off as the last.
        for within in (reach, 4 * reach, 32 * reach, np.inf):
            count, rise = _rows_ahead(at, a, sign, within)
            if count and rise >= fall:
                break
        if not count or rise < fall:
            if turn >= p:
                if pulled < 0:
                    return False
                _pull(at, pulled, STEEPEST * (high[pulled] - (fall - rise) / (sign * edges[a, pulled])), 0.0)
            continue
        place = _lowest(at, a, count, fall)
        for i in range(place + 1):  # rows that are passed change sides, and the last is held
            row = order[i]
            change = -side[row] * jump[row] if i < place else jump[row] * (side[row] < 0) - high[row]
            side[row] = -side[row]
            for b in range(p):
                descent[b] += change * edges[b, row]
        if held[a] >= 0:
            side[held[a]] = -sign
            descent[a] += high[held[a]] - jump[held[a]] * (sign > 0)
        reach = max(2 * distances[place], reach / 2, JITTER)
        _hold(at, a, order[place])
    return False


@kernel
def absolute_steps(
    jacobian: Floats, residuals: Floats, weights: Floats, below: Floats, above: Floats
) -> tuple[Floats, Floats]:
    """Steps in the finite box [below, above] that minimise ``sum(w |r - step @ jacobian|)``, and their gains.

    ``jacobian`` is (m, p, n). The box enters as 2p heavy rows, whose sum is constant inside it.
    """
    m, p, n = jacobian.shape
    steps, gains, units = np.zeros((m, p)), np.zeros(m), np.empty(p)
    at, jitters = _tableau(p, n + 2 * p), _jitters(n)
    for i in range(m):
        before = count = 0.0
        for t in range(n):
            before += weights[i, t] * abs(residuals[i, t])
            count += weights[i, t]
        if not before > 0:
            continue
        at.edges[:], at.held[:], at.high[n:], at.jump[n:] = 0.0, -1, n, 2 * n
        for t in range(n):
            at.high[t], at.jump[t] = weights[i, t] * n / count, 2 * weights[i, t] * n / count
            at.left[t] = residuals[i, t] * count / before + JITTER * jitters[t]
        for a in range(p):
            size = 0.0
            for t in range(n):
                size += weights[i, t] * abs(jacobian[i, a, t])
            units[a] = size / before
            if size > 0:
                for t in range(n):
                    at.edges[a, t] = jacobian[i, a, t] * count / size
                at.edges[a, n + a] = at.edges[a, n + p + a] = 1.0
            at.left[n + a], at.left[n + p + a] = below[i, a] * units[a], above[i, a] * units[a]
        _take_sides(at)
        _walk(at, NONE)
        for a in range(p):
            bound, row = (below[i, a], n + a) if -below[i, a] < above[i, a] else (above[i, a], n + p + a)
            steps[i, a] = bound - at.left[row] / units[a] if units[a] > 0 else 0.0
        gains[i] = before
        for t in range(n):
            residual = residuals[i, t]
            for a in range(p):
                residual -= steps[i, a] * jacobian[i, a, t]
            gains[i] -= weights[i, t] * abs(residual)
    return steps, gains


class QuantileProblems(NamedTuple):
    """m quantile regressions: of k cells under their own weights, or of one cell under m rows of weights."""

    columns: Columns
    fields: Floats  # (k, f, n), in place of the last own columns
    free: Bools  # (k, p): the columns that are fitted
    y: Floats  # (k, n), finite
    weights: Floats  # (m, n)
    quantile: float
    contrasts: Floats  # (k, e, p)
    offsets: Floats  # (k, e), added to the contrasts


@kernel
def _start(at: _Tableau, problems: QuantileProblems, i: int, held: Ints, jitters: Floats) -> None:
    """Problem ``i``, at the vertex of those ``held`` rows that count. Its contrasts are further rows."""
    (own, table, codes), cell, weights = problems.columns, i % len(problems.y), problems.weights[i]
    y, n, shared, used = problems.y[cell], len(weights), len(own) - problems.fields.shape[1], 0
    for a in range(len(held)):
        edge = at.edges[a]
        if not problems.free[cell, a]:
            edge[:n] = 0.0
        elif a < len(own):
            column = own[a] if a < shared else problems.fields[cell, a - shared]
            for t in range(n):
                edge[t] = column[t]
        else:
            for t in range(n):
                edge[t] = table[np.uint64(codes[t]), np.uint64(a - len(own))]
        for j in range(problems.offsets.shape[1]):
            edge[n + j], at.left[n + j] = problems.contrasts[cell, j, a], -problems.offsets[cell, j]
    for t in range(n):  # only rows that count take a jitter, so a gap is like an absent row
        at.left[t] = y[t] + JITTER * jitters[used]
        at.jump[t] = weights[t] * (1 + WEIGHT_JITTER * jitters[used + 1])
        at.high[t] = problems.quantile * at.jump[t]
        used += 2 * (weights[t] > 0)
    at.high[n:], at.jump[n:], at.held[:] = 0.0, 0.0, -1
    for row in held:
        best, size = NONE, NEGLIGIBLE
        for a in range(len(held) if row >= 0 and weights[row] > 0 else 0):
            if at.held[a] < 0 and abs(at.edges[a, row]) > size:
                best, size = a, abs(at.edges[a, row])
        if best >= 0:
            _hold(at, best, row)
    _take_sides(at)


@kernel
def _contrast(at: _Tableau, y: Floats, j: int, offset: float) -> tuple[float, bool]:
    """Its value at the vertex, free of jitter and exactly zero where ties make it so; and if rows tell it."""
    value, total, largest, untold = offset, 0.0, 0.0, 0.0
    for a, row in enumerate(at.held):
        share = at.edges[a, len(y) + j]
        if 0 <= row < len(y):
            value, total, largest = value + share * y[row], total + abs(share), max(largest, abs(y[row]))
        else:
            untold += abs(share)
    return value if abs(value) > 1e-11 * (total * largest + abs(offset)) else 0.0, untold <= 1e-7 * total


@kernel
def fit_quantiles(problems: QuantileProblems, held: Ints) -> tuple[Floats, Bools, Floats]:
    """(m, e) contrasts, whether the rows tell them, and (m, n) rank scores, which lie from q - 1 to q.

    The (m, p) ``held`` rows say where to start, or are -1, and become those that the fit passes through.
    """
    (m, n), (k, e, p) = problems.weights.shape, problems.contrasts.shape
    at, jitters = _tableau(p, n + e), _jitters(2 * n)
    values, told, scores = np.empty((m, e)), np.empty((m, e), np.bool_), np.zeros((m, n))
    for i in range(m):
        _start(at, problems, i, held[i], jitters)
        ended = _walk(at, NONE)
        for j in range(e):
            value, told[i, j] = _contrast(at, problems.y[i % k], j, problems.offsets[i % k, j])
            values[i, j] = value if ended else np.nan
        for t in range(n):
            scores[i, t] = (problems.quantile - (at.side[t] < 0)) * (at.jump[t] > 0)
        for a, row in enumerate(at.held):
            held[i, a] = row
            if row >= 0:
                scores[i, row] = -at.descent[a] / at.jump[row]
    return values, told, scores


@kernel
def trace_quantiles(
    problems: QuantileProblems, held: Ints, slopes: Floats, sizes: Floats, needed: Ints
) -> Floats:
    """The (k, e, 2, s + 1) values of each contrast at which its profile loss has the given ``slopes``.

    Those lead outward from the fit, first below it and then above, and are lowered if the loss is never so
    steep. The last on the side of zero becomes the slope there, at the value 0. ``sizes`` are (k, e) bounds
    on the slopes; a contrast without one is skipped. A side stops after its (k, e, 2) ``needed`` knots, once
    it has left the estimate: later ones repeat the value, with a slope of 0.
    """
    n, (k, e, p) = problems.weights.shape[1], problems.contrasts.shape
    at, jitters, values = _tableau(p, n + e), _jitters(2 * n), np.full(slopes.shape, np.nan)
    for each in range(2 * e * k):
        i, j, side = each // (2 * e), each // 2 % e, each % 2
        if not sizes[i, j] > 0:
            continue
        _start(at, problems, i, held[i], jitters)
        y, row, offset, sign = problems.y[i], n + j, problems.offsets[i, j], 2.0 * side - 1
        estimate, own, found = _contrast(at, y, j, offset)[0], slopes[i, j, side], values[i, j, side]
        own[-1], found[-1], most = 0.0, estimate, np.inf
        if sign * estimate < 0:
            # A heavy row holds the contrast just short of zero, where ties give the loss a corner.
            at.left[row] -= sign * min(PAST_TIES * n / sizes[i, j], abs(estimate) / 2)
            at.side[row] = sign
            _pull(at, row, 2 * sizes[i, j], 4 * sizes[i, j])
            found[-1] = 0.0 if _walk(at, NONE) else np.nan
            for a in range(p):
                own[-1] -= at.descent[a] * (at.held[a] == row)
        for knot in range(len(own) - 1):
            if knot >= needed[i, j, side] and found[knot - 1] != estimate:
                own[knot], found[knot] = 0.0, found[knot - 1]
                continue
            wanted = sign * min(sign * own[knot], most)
            _pull(at, row, wanted, 0.0)
            if _walk(at, row):  # the row may stay held, if the loss has just that slope at zero
                found[knot] = _contrast(at, y, j, offset)[0] if at.side[row] else 0.0
            own[knot] = at.high[row]
            most = most if own[knot] == wanted else abs(own[knot])
    return values
