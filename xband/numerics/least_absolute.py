"""Exact least-absolute-deviation and quantile fits of many small problems, by walking along edges.

It is the simplex method with long steps (Barrodale and Roberts 1973; Koenker and d'Orey 1987). A vertex holds
p residuals at zero, an edge releases one of them, and a step goes to the lowest point along that edge.
Columns, residuals and weights must be of about unit size.

A long series walks on the rows near its fit, and is checked against the rest.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from xband.numerics.arrays import Bools, Floats, Ints
from xband.numerics.draw_summaries import trailing_zeros
from xband.numerics.jit import borrowing_kernel, kernel, summing_kernel

JITTER = 1e-10  # of the residuals, so that ties cannot halt the walk
WEIGHT_JITTER = 1e-7  # picks one of several equally good fits, which rounding would otherwise do
NEGLIGIBLE = 1e-10  # a slope of the loss, or an entry of an edge
SAME = 1e-12  # of a value: ties give it to several vertices but for rounding, which must not tilt the profile
PAST_TIES = 1e-6  # a move of the fit that is large against the jitter, and small against the data
# The loss has a steepest slope, which only outliers decide. A pull stays within this share of it.
STEEPEST = 0.95
CACHED = 2**16  # entries of a tableau that is walked sooner than it is thinned
MOST_THINNINGS = 8  # of one walk, before it is given more room
NONE = cast(int, np.int64(-1))  # no row or edge. For a plain -1, numba would compile its callees again
_GATHER = np.uint64(0x0102040810204080)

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
    order: NDArray[np.uint32]  # unsigned, since an index that may be negative costs more
    near: NDArray[np.uint8]


@kernel
def _tableau(p: int, m: int) -> _Tableau:
    left, side, high, jump, distances = np.zeros(m), np.zeros(m), np.zeros(m), np.zeros(m), np.zeros(m)
    held, order, near = np.empty(p, np.int64), np.empty(m, np.uint32), np.zeros(m // 64 * 64 + 64, np.uint8)
    return _Tableau(np.zeros((p, m)), left, side, high, jump, held, np.zeros(p), distances, order, near)


@kernel
def _jitters(kinds: int, count: int) -> Floats:
    """Fixed numbers about zero, on no line or curve that a fit could follow (Park and Miller's generator)."""
    found, state = np.empty((kinds, count)), 1
    for t in range(count):
        for kind in range(kinds):
            state = state * 48271 % 2147483647
            found[kind, t] = state / 2147483647 - 0.5
    return found


@borrowing_kernel
def _hold(at: _Tableau, a: int, row: int) -> None:
    """Move along edge ``a`` until the row's residual is zero, and turn the other edges to keep it so."""
    edges, edge, left, descent = at.edges, at.edges[a], at.left, at.descent
    scale, distance, copy = 1 / edge[row], left[row], at.distances  # one of the edges would not vectorise
    for t in range(len(edge)):
        edge[t] = copy[t] = value = edge[t] * scale
        left[t] -= distance * value
    descent[a] *= scale
    at.held[a], at.side[row], left[row], edge[row], copy[row] = row, 0.0, 0.0, 1.0, 1.0
    for b in range(len(descent)):
        factor = edges[b, row]
        if b != a and abs(factor) > 1e-14:  # categories leave most edges as they are
            for t in range(len(edge)):
                edges[b, t] -= factor * copy[t]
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
    for a in range(len(at.held)):
        total = 0.0
        for t in range(len(scores)):
            total += scores[t] * at.edges[a, t]
        at.descent[a] = total


@borrowing_kernel
def _pull(at: _Tableau, row: int, high: float, jump: float) -> None:
    """Give a row another loss."""
    change = high - at.high[row] - (jump - at.jump[row]) * (at.side[row] < 0) if at.side[row] else 0.0
    at.high[row], at.jump[row] = high, jump
    for a in range(len(at.held)):
        at.descent[a] += change * at.edges[a, row]


@borrowing_kernel
def _rows_ahead(at: _Tableau, a: int, sign: float, reach: float) -> tuple[int, float]:
    """List the rows whose residuals change sign within ``reach``. Gives their count and added slope."""
    edge, left, side, jump, distances, order = at.edges[a], at.left, at.side, at.jump, at.distances, at.order
    near, words, count, rise = at.near, at.near.view(np.uint64), 0, 0.0
    for t in range(len(edge)):  # this loop is vectorised, and the next passes over 64 rows at a time
        near[t] = side[t] * (left[t] - sign * reach * edge[t]) <= 0
    for first in range(0, len(words), 8):
        bits = np.uint64(0)
        for word in range(8):  # the product gathers eight bytes into eight bits
            bits |= words[np.uint64(first + word)] * _GATHER >> np.uint64(56) << np.uint64(8 * word)
        while bits:
            row, place = np.uint64(8 * first) + trailing_zeros(bits), np.uint64(count)
            distances[place], order[place] = sign * left[row] / edge[row], row
            bits &= bits - np.uint64(1)
            rate = sign * side[row] * edge[row]
            counts = (jump[row] > 0) & (rate > NEGLIGIBLE)
            count, rise = count + counts, rise + counts * jump[row] * rate
    return count, rise


@borrowing_kernel
def _lowest(at: _Tableau, a: int, count: int, fall: float) -> int:
    """The place of the listed row at which the loss stops falling. Selection puts nearer ones before it."""
    distances, order, edge, jump, start, stop = at.distances, at.order, at.edges[a], at.jump, 0, count
    while stop - start > 1:
        chosen, last = start + int(0.618 * (stop - start)), stop - 1  # off centre, where a curve would peak
        pivot, row = distances[chosen], order[chosen]
        distances[chosen], order[chosen] = distances[last], order[last]
        below, rise = start, 0.0
        for i in range(np.uint64(start), np.uint64(last)):
            distance, other, first = distances[i], order[i], np.uint64(below)
            nearer = (distance < pivot) | ((distance == pivot) & (other < row))
            distances[i], order[i] = distances[first], order[first]
            distances[first], order[first] = distance, other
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


@borrowing_kernel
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
        _hold(at, a, int(np.int64(order[place])))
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
    at, jitters = _tableau(p, n + 2 * p), _jitters(1, n)[0]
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


class _Thinning(NamedTuple):
    """The rows of a series of which the tableau holds only some.

    After the contrasts, that tableau has a row for each coefficient, and one for the pull of those left out.
    """

    rows: Ints  # (room,) the row in each place
    left: Floats  # (n,) residuals


def _thinnings(n: int, p: int) -> Iterator[_Thinning | None]:
    """Ever more room, and at last all rows.

    A walk that passes N rows, on one row in k, errs by about sqrt(N k p) of them. Repeated, that settles at
    k p, which must be well within the room n / k.
    """
    room = int(8 * math.sqrt(n * p))
    while 4 * room < n and n * p > CACHED:
        yield _Thinning(np.zeros(room, np.int64), np.zeros(n))
        room *= 4
    yield None


@borrowing_kernel
def _place(at: _Tableau, problems: QuantileProblems, cell: int, place: int, t: int, first: int) -> None:
    """Enter row ``t`` in the edges, from how they move the coefficients, whose rows begin at ``first``."""
    own, table, codes = problems.columns
    shared = len(own) - problems.fields.shape[1]
    for a in range(len(at.held)):
        at.edges[a, place] = 0.0
    for b in range(len(at.held)):
        if b >= len(own):
            value = table[codes[t], b - len(own)]
        else:
            value = own[b, t] if b < shared else problems.fields[cell, b - shared, t]
        for a in range(len(at.held) if value else 0):
            at.edges[a, place] += value * at.edges[a, first + b]


@borrowing_kernel
def _start(
    at: _Tableau, problems: QuantileProblems, i: int, held: Ints, jitters: Floats, thin: _Thinning | None
) -> None:
    """Problem ``i``, at the vertex of those ``held`` rows that count. Its contrasts are further rows."""
    (own, table, codes), cell, weights = problems.columns, i % len(problems.y), problems.weights[i]
    y, shared, used = problems.y[cell], len(own) - problems.fields.shape[1], 0
    (p, size), e = at.edges.shape, problems.offsets.shape[1]
    n = len(y) if thin is None else len(thin.rows)
    for t in range(n if thin is None else 0, size):
        at.left[t] = at.high[t] = at.jump[t] = 0.0
        for a in range(p):
            at.edges[a, t] = problems.free[cell, a] and t == n + e + a
    for a in range(p):
        at.held[a] = -1
        for j in range(e):
            at.edges[a, n + j], at.left[n + j] = problems.contrasts[cell, j, a], -problems.offsets[cell, j]
    if thin is None:
        for a in range(p):
            edge = at.edges[a]
            if not problems.free[cell, a]:
                for t in range(n):
                    edge[t] = 0.0
            elif a < len(own):
                column = own[a] if a < shared else problems.fields[cell, a - shared]
                for t in range(n):
                    edge[t] = column[t]
            else:
                for t in range(n):
                    edge[t] = table[np.uint64(codes[t]), np.uint64(a - len(own))]
        for t in range(n):
            used += weights[t] > 0
        moves, shares = jitters[0], jitters[1]
        if used < n:  # only rows that count take a jitter, so a gap is like an absent row
            moves, shares, used = at.side, at.distances, 0
            for t in range(n):
                moves[t], shares[t] = jitters[0, np.uint64(used)], jitters[1, np.uint64(used)]
                used += weights[t] > 0
        for t in range(n):
            at.left[t] = y[t] + JITTER * moves[t]
            at.jump[t] = jump = weights[t] * (1 + WEIGHT_JITTER * shares[t])
            at.high[t] = problems.quantile * jump
    else:
        for a in range(p):
            thin.rows[a] = row = max(held[a], 0)
            _place(at, problems, cell, a, row, n + e)
            used = 0
            for t in range(row):
                used += weights[t] > 0
            at.left[a] = y[row] + JITTER * jitters[0, used]
    for b, row in enumerate(held):
        best, most, place = NONE, NEGLIGIBLE, row if thin is None else b
        for a in range(p if row >= 0 and weights[row] > 0 else 0):
            if at.held[a] < 0 and abs(at.edges[a, place]) > most:
                best, most = a, abs(at.edges[a, place])
        if best >= 0:
            _hold(at, best, place)
    _take_sides(at)


@kernel
def _survey(
    at: _Tableau, problems: QuantileProblems, i: int, jitters: Floats, thin: _Thinning, radius: float
) -> tuple[bool, float, float]:
    """Renew the residuals. Gives whether those beyond ``radius`` kept their signs, the radius within which
    they fill half of the room, and the share of the others that fills most of the rest."""
    (own, table, codes), cell, weights = problems.columns, i % len(problems.y), problems.weights[i]
    y, room, q = problems.y[cell], len(thin.rows), len(own)
    less, shared = at.left[room + problems.offsets.shape[1] :], q - problems.fields.shape[1]
    by_code, counts, used, kept = np.zeros(len(table)), np.zeros(2**13, np.int64), 0, True
    for code in range(len(table)):
        for b in range(table.shape[1]):
            by_code[code] += table[code, b] * less[q + b]
    for t in range(len(y)):
        if weights[t] > 0:
            left, old = y[t] + by_code[codes[t]], thin.left[t]
            for b in range(q):
                left += less[b] * (own[b, t] if b < shared else problems.fields[cell, b - shared, t])
            thin.left[t] = left = left + JITTER * jitters[0, used]
            kept &= (abs(old) < radius) | ((old < 0) == (left < 0))
            counts[(np.float64(left).view(np.int64) >> 50) & 8191] += 1  # four classes to a power of two
            used += 1
    near = size = 0
    while size < 8188 and 2 * (near + counts[size]) <= room:
        near, size = near + counts[size], size + 1
    return kept, np.int64(size << 50).view(np.float64), min(0.8 * (room - near) / max(used - near, 1), 1.0)


@kernel
def _thin(
    at: _Tableau,
    problems: QuantileProblems,
    i: int,
    jitters: Floats,
    thin: _Thinning,
    radius: float,
    share: float,
) -> None:
    """Fill the tableau with the rows within ``radius`` of the fit, and a ``share`` of the others.

    Those weigh more, so that the loss bends about rightly far off. The last row makes its slope exact here.
    """
    (own, table, codes), cell, weights = problems.columns, i % len(problems.y), problems.weights[i]
    room, p, q, shared = len(thin.rows), len(at.held), len(own), len(own) - problems.fields.shape[1]
    first, by_code, pull = room + problems.offsets.shape[1], np.zeros(len(table)), np.zeros(p)
    for place in range(room):
        at.high[place] = at.jump[place] = 0.0
    for place in at.held:
        if 0 <= place < room:
            thin.left[thin.rows[place]] = 0.0
    free = used = 0
    for t in range(len(weights)):
        if not weights[t] > 0:
            continue
        left, weight, place = thin.left[t], weights[t] * (1 + WEIGHT_JITTER * jitters[1, used]), NONE
        taken = 1.0 if abs(left) < radius else (jitters[1, used] + 0.5 < share) / share
        used += 1
        for a in range(0 if left else p):
            if 0 <= at.held[a] < room and thin.rows[at.held[a]] == t:
                place, taken = at.held[a], 1.0
        if taken and place < 0:
            while free < room and not at.side[free]:
                free += 1
            if free < room:
                place, free = free, free + 1
                thin.rows[place], at.left[place] = t, left
                _place(at, problems, cell, place, t, first)
        if place >= 0:
            at.jump[place], at.high[place] = weight * taken, weight * taken * problems.quantile
            weight -= weight * taken
        score = weight * (problems.quantile - (left < 0))
        by_code[codes[t]] += score
        for b in range(q):
            pull[b] += score * (own[b, t] if b < shared else problems.fields[cell, b - shared, t])
    for code in range(len(table)):
        for b in range(q, p):
            pull[b] += by_code[code] * table[code, b - q]
    for a in range(p):
        at.edges[a, -1], at.high[-1] = 0.0, 1.0
        for b in range(p):
            at.edges[a, -1] += pull[b] * at.edges[a, first + b]
    _take_sides(at)


@kernel
def _settle(
    at: _Tableau, pulled: int, problems: QuantileProblems, i: int, jitters: Floats, thin: _Thinning | None
) -> bool:
    """``_walk``, as if on all rows. On some of them, False may only mean that they are too few."""
    if thin is None:
        return _walk(at, pulled)
    _, radius, share = _survey(at, problems, i, jitters, thin, 0.0)
    for _ in range(MOST_THINNINGS):
        _thin(at, problems, i, jitters, thin, radius, share)
        ended = _walk(at, NONE)  # a sample can lack a floor that the whole has, and shows from nearer by
        kept, radius, share = _survey(at, problems, i, jitters, thin, radius)
        for a, row in enumerate(at.held):
            kept &= row >= 0 or abs(at.descent[a]) < PAST_TIES
        if kept and ended:
            return True
    return False


@borrowing_kernel
def _contrast(at: _Tableau, y: Floats, j: int, offset: float, thin: _Thinning | None) -> tuple[float, bool]:
    """Its value at the vertex, free of jitter and exactly zero where ties make it so; and if rows tell it."""
    value, total, largest, untold = offset, 0.0, 0.0, 0.0
    n = len(y) if thin is None else len(thin.rows)
    for a, row in enumerate(at.held):
        share = at.edges[a, n + j]
        if 0 <= row < n:
            own = y[row if thin is None else thin.rows[row]]
            value, total, largest = value + share * own, total + abs(share), max(largest, abs(own))
        else:
            untold += abs(share)
    return value if abs(value) > 1e-11 * (total * largest + abs(offset)) else 0.0, untold <= 1e-7 * total


def fit_quantiles(problems: QuantileProblems, held: Ints) -> tuple[Floats, Bools, Floats]:
    """(m, e) contrasts, whether the rows tell them, and (m, n) rank scores, which lie from q - 1 to q.

    The (m, p) ``held`` rows say where to start, or are -1, and become those that the fit passes through.
    """
    (m, n), (_, e, p) = problems.weights.shape, problems.contrasts.shape
    values, told, scores = np.full((m, e), np.nan), np.empty((m, e), np.bool_), np.empty((m, n))
    ended = np.zeros(m, np.bool_)
    for thin in _thinnings(n, p):
        _fit(problems, held, thin, ended, values, told, scores)
        if ended.all():
            break
    return values, told, scores


@kernel
def _fit(
    problems: QuantileProblems,
    held: Ints,
    thin: _Thinning | None,
    ended: Bools,
    values: Floats,
    told: Bools,
    scores: Floats,
) -> None:
    (m, n), (k, e, p) = problems.weights.shape, problems.contrasts.shape
    at, jitters = _tableau(p, n + e if thin is None else len(thin.rows) + e + p + 1), _jitters(2, n)
    for i in range(m):
        if ended[i]:
            continue
        _start(at, problems, i, held[i], jitters, thin)
        ended[i] = _settle(at, NONE, problems, i, jitters, thin)
        for j in range(e):
            value, told[i, j] = _contrast(at, problems.y[i % k], j, problems.offsets[i % k, j], thin)
            values[i, j] = value if ended[i] else np.nan
        side = at.side if thin is None else thin.left
        for t in range(n):
            scores[i, t] = (problems.quantile - (side[t] < 0)) * (problems.weights[i, t] > 0)
        for a, row in enumerate(at.held):
            held[i, a] = row
            if row >= 0:
                held[i, a] = row if thin is None else thin.rows[row]
                scores[i, held[i, a]] = -at.descent[a] / at.jump[row]


def trace_quantiles(
    problems: QuantileProblems, held: Ints, slopes: Floats, sizes: Floats, needed: Ints
) -> Floats:
    """The (k, e, 2, s + 1) values of each contrast at which its profile loss has the given ``slopes``.

    Those lead outward from the fit, first below it and then above, and are lowered if the loss is never so
    steep. The last on the side of zero becomes the slope there, at the value 0. ``sizes`` are (k, e) bounds
    on the slopes; a contrast without one is skipped. A side stops after its (k, e, 2) ``needed`` knots, once
    it has left the estimate: later ones repeat the value, with a slope of 0.
    """
    values, wanted = np.full(slopes.shape, np.nan), np.broadcast_to(sizes[..., None] > 0, needed.shape)
    asked = slopes.copy()
    for thin in _thinnings(problems.y.shape[1], held.shape[1]):
        slopes[wanted] = asked[wanted]
        _trace(problems, held, thin, slopes, sizes, needed * wanted, values)
        if not (wanted := wanted & np.isnan(values).any(axis=-1)).any():
            break
    return values


@kernel
def _trace(
    problems: QuantileProblems,
    held: Ints,
    thin: _Thinning | None,
    slopes: Floats,
    sizes: Floats,
    needed: Ints,
    values: Floats,
) -> None:
    n, (k, e, p) = problems.weights.shape[1], problems.contrasts.shape
    room = n if thin is None else len(thin.rows)
    at, jitters = _tableau(p, room + e + (0 if thin is None else p + 1)), _jitters(2, n)
    for each in range(2 * e * k):
        i, j, side = each // (2 * e), each // 2 % e, each % 2
        if not needed[i, j, side]:
            continue
        _start(at, problems, i, held[i], jitters, thin)
        y, row, offset, sign = problems.y[i], room + j, problems.offsets[i, j], 2.0 * side - 1
        estimate, own, found = _contrast(at, y, j, offset, thin)[0], slopes[i, j, side], values[i, j, side]
        own[-1], found[-1], most = 0.0, estimate, np.inf
        if sign * estimate < 0:
            # A heavy row holds the contrast just short of zero, where ties give the loss a corner.
            at.left[row] -= sign * min(PAST_TIES * n / sizes[i, j], abs(estimate) / 2)
            at.side[row] = sign
            _pull(at, row, 2 * sizes[i, j], 4 * sizes[i, j])
            found[-1] = 0.0 if _settle(at, NONE, problems, i, jitters, thin) else np.nan
            for a in range(p):
                own[-1] -= at.descent[a] * (at.held[a] == row)
        for knot in range(len(own) - 1):
            if knot >= needed[i, j, side] and found[knot - 1] != estimate:
                own[knot], found[knot] = 0.0, found[knot - 1]
                continue
            wanted = sign * min(sign * own[knot], most)
            _pull(at, row, wanted, 0.0)
            if _settle(at, row, problems, i, jitters, thin):
                # The row may stay held, if the loss has just that slope at zero.
                value = _contrast(at, y, j, offset, thin)[0] if at.side[row] else 0.0
                last = found[knot - 1] if knot else estimate
                found[knot] = last if abs(value - last) <= SAME * abs(last) else value
            else:
                found[knot] = np.nan
                if thin is not None:
                    break
            own[knot] = at.high[row]
            most = most if own[knot] == wanted else abs(own[knot])
