"""Exact least-absolute-deviation steps for many small linear problems, by walking along edges."""

import numpy as np

from xband.numerics.jit import kernel
from xband.protocols import Floats

# Residuals are moved by this share of their mean size, so that ties cannot halt the walk.
JITTER = 1e-11


@kernel
def absolute_steps(
    slopes: Floats, residuals: Floats, weights: Floats, below: Floats, above: Floats
) -> tuple[Floats, Floats]:
    """Steps in the finite box [below, above] that minimise ``sum(w |r - step @ slopes|)``, and their gains.

    ``slopes`` is (m, p, n). The box enters as 2p heavy rows, whose sum is constant inside it.
    """
    m, p, n = slopes.shape
    steps, gains = np.zeros((m, p)), np.zeros(m)
    edges, left, weight = np.empty((p, n + 2 * p)), np.empty(n + 2 * p), np.empty(n + 2 * p)
    for i in range(m):
        edges[:] = 0.0
        before = count = 0.0
        for t in range(n):
            before += weights[i, t] * abs(residuals[i, t])
            count += weights[i, t]
        for t in range(n):
            weight[t] = weights[i, t]
            left[t] = residuals[i, t] + JITTER * before / count * (t * 0.6180339887 % 1 - 0.45)
        for a in range(p):
            pull = 0.0
            for t in range(n):
                edges[a, t] = slopes[i, a, t]
                pull += weight[t] * abs(slopes[i, a, t])
            edges[a, n + a] = edges[a, n + p + a] = 1.0
            weight[n + a] = weight[n + p + a] = pull
            left[n + a], left[n + p + a] = below[i, a], above[i, a]
        _walk(edges, left, weight)
        for a in range(p):
            from_nearer = a if -below[i, a] < above[i, a] else p + a
            steps[i, a] = (below[i, a] if from_nearer == a else above[i, a]) - left[n + from_nearer]
        gains[i] = before
        for t in range(n):
            residual = residuals[i, t]
            for a in range(p):
                residual -= steps[i, a] * slopes[i, a, t]
            gains[i] -= weights[i, t] * abs(residual)
    return steps, gains


@kernel
def _walk(edges: Floats, left: Floats, weight: Floats) -> None:
    """Move to the best point of each edge in turn, until none leads down. ``left`` holds the residuals."""
    p, rows = edges.shape
    held = np.full(p, -1)
    idle = 0
    for turn in range(50 * p + rows):
        a = turn % p
        row = _weighted_median(edges[a], left, weight)
        idle += 1
        if row >= 0 and row != held[a] and (held[a] < 0 or left[row] != 0):
            held[a], idle = row, 1
            distance = left[row] / edges[a, row]
            for t in range(rows):
                left[t] -= distance * edges[a, t]
            left[row] = 0.0
            for b in range(p):
                if b != a:
                    factor = edges[b, row] / edges[a, row]
                    for t in range(rows):
                        edges[b, t] -= factor * edges[a, t]
                    edges[b, row] = 0.0
        if idle >= p and turn >= p - 1:
            break


@kernel
def _weighted_median(edge: Floats, left: Floats, weight: Floats) -> int:
    """The row whose residual is zero at the lowest point along an edge; -1 if the edge is flat."""
    distances, half = np.zeros(len(edge)), 0.0
    for t in range(len(edge)):
        half += 0.5 * weight[t] * abs(edge[t])
        distances[t] = left[t] / edge[t] if edge[t] != 0 else np.inf
    for row in np.argsort(distances):
        pull = weight[row] * abs(edge[row])
        half -= pull
        if pull > 0 and half <= 0:
            return int(row)
    return -1
