"""Exact least-absolute-deviation and quantile fits of many small problems, by walking along edges.

It is the simplex method with long steps (Barrodale and Roberts 1973; Koenker and d'Orey 1987). A vertex holds
p residuals at zero, an edge releases one of them, and a step goes to the lowest point along that edge.
Columns, residuals and weights must be of about unit size.
"""

from typing import NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from xband.numerics.arrays import Floats, Ints
from xband.numerics.draw_summaries import trailing_zeros
from xband.numerics.jit import borrowing_kernel, kernel, summing_kernel

JITTER = 1e-10  # of the residuals, so that ties cannot halt the walk
NEGLIGIBLE = 1e-10  # a slope of the loss, or an entry of an edge
# The loss has a steepest slope, which only outliers decide. A pull stays within this share of it.
STEEPEST = 0.95
NONE = cast(int, np.int64(-1))  # no row or edge. For a plain -1, numba would compile its callees again
_GATHER = np.uint64(0x0102040810204080)

Columns: TypeAlias = tuple[Floats, Floats, Ints]  # (q, n) own columns, and the table and codes of the others


class Tableau(NamedTuple):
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
def new_tableau(p: int, m: int) -> Tableau:
    left, side, high, jump, distances = np.zeros(m), np.zeros(m), np.zeros(m), np.zeros(m), np.zeros(m)
    held, order, near = np.empty(p, np.int64), np.empty(m, np.uint32), np.zeros(m // 64 * 64 + 64, np.uint8)
    return Tableau(np.zeros((p, m)), left, side, high, jump, held, np.zeros(p), distances, order, near)


@kernel
def jitters_for(kinds: int, count: int) -> Floats:
    """Fixed numbers about zero, on no line or curve that a fit could follow (Park and Miller's generator)."""
    found, state = np.empty((kinds, count)), 1
    for t in range(count):
        for kind in range(kinds):
            state = state * 48271 % 2147483647
            found[kind, t] = state / 2147483647 - 0.5
    return found


@borrowing_kernel
def hold_row(at: Tableau, a: int, row: int) -> None:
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
def take_sides(at: Tableau) -> None:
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
def pull_row(at: Tableau, row: int, high: float, jump: float) -> None:
    """Give a row another loss."""
    change = high - at.high[row] - (jump - at.jump[row]) * (at.side[row] < 0) if at.side[row] else 0.0
    at.high[row], at.jump[row] = high, jump
    for a in range(len(at.held)):
        at.descent[a] += change * at.edges[a, row]


@borrowing_kernel
def _rows_ahead(at: Tableau, a: int, sign: float, reach: float) -> tuple[int, float]:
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
def _lowest(at: Tableau, a: int, count: int, fall: float) -> int:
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
def walk_edges(at: Tableau, pulled: int) -> bool:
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
                pull_row(
                    at, pulled, STEEPEST * (high[pulled] - (fall - rise) / (sign * edges[a, pulled])), 0.0
                )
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
        hold_row(at, a, int(np.int64(order[place])))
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
    at, jitters = new_tableau(p, n + 2 * p), jitters_for(1, n)[0]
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
        take_sides(at)
        walk_edges(at, NONE)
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
