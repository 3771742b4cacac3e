"""Gappy series closed up, and what their first-order innovations say about an estimate's error."""

import math
from dataclasses import dataclass

import numpy as np

from xband.numerics.arrays import Bools, Floats, Ints
from xband.numerics.jit import kernel, summing_kernel

NEGLIGIBLE = 1e-24  # of the residuals' mean square: what rounding leaves of an exact fit


@dataclass(frozen=True, eq=False)
class Gaps:
    """Of some cells of a block."""

    cells: Ints
    present: Bools  # (1 or cells, n)
    counts: Ints  # (cells,)

    @classmethod
    def of(cls, values: Floats, cells: Ints) -> "Gaps":
        """Where (n, k) values are NaN."""
        missing = np.isnan(values)
        if not missing.any():
            return cls(cells, ~missing.T[:1], np.full(len(cells), len(values)))
        present = ~missing.T[cells]
        counts = np.count_nonzero(present, axis=1)
        return cls(cells, present[:1] if (present == present[0]).all() else present, counts)

    def close_up(self, values: Floats, width: int = 0) -> Floats:
        """(m, 1 or cells, width) from (m, n, 1 or k) values, less the gaps, and followed by zeros."""
        n, own = (
            values.shape[1],
            values if values.shape[2] in (1, len(self.cells)) else values[..., self.cells],
        )
        rows = np.empty((len(own), max(own.shape[2], len(self.present)), max(width, n)))
        rows[..., :n], rows[..., n:] = own.mT, 0.0
        if self.counts.min(initial=n) < n:
            _close_up(rows, np.ascontiguousarray(self.present))
        return rows


@kernel
def _close_up(rows: Floats, present: Bools) -> None:
    for layer in range(len(rows)):
        for i in range(rows.shape[1]):
            own, count = i % len(present), np.uint64(0)
            for t in range(present.shape[1]):
                value, rows[layer, i, t] = rows[layer, i, t], 0.0
                rows[layer, i, count] = value if present[own, t] else 0.0
                count += np.uint64(present[own, t])


@dataclass(frozen=True, eq=False)
class Whitened:
    """Closed-up residuals, and the scaled innovations ("shocks") of an AR(1) fit. Zeros follow both."""

    residuals: Floats  # (k, n)
    counts: Ints
    shocks: Floats  # (k, n)
    sums: Floats  # (6, k), as ``_whiten`` gives them

    @classmethod
    def of(cls, residuals: Floats, counts: Ints) -> "Whitened":
        shocks, sums = np.empty(residuals.shape), np.empty((6, len(counts)))
        _whiten(residuals, counts, shocks, sums)
        return cls(residuals, counts, shocks, sums)

    @property
    def skewness(self) -> Floats:
        """(2, k): without and with their feedback, by which a high value raises the variance of the next."""
        phi, second, third, feedback = self.sums[:4]
        plain, feedback = np.array([third, feedback]) * np.sqrt(self.counts) / second**1.5
        evident = plain**2 / (plain**2 + 50 / self.counts)
        return np.array([plain, plain + evident * 3 * (1 + phi) * feedback])

    def under(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """For closed-up (e, 1 or k, n) weights: three (e, k) arrays.

        They are the noise variance under the weights over its plain mean, the inverse degrees of freedom of
        that ratio, and the skewness of the weights.
        """
        moments, weighted = np.empty((4, *weights.shape[:2])), np.empty((len(weights), len(self.counts)))
        _weigh(self.residuals, self.shocks, self.sums[5], self.counts, weights, moments, weighted)
        (w2, w3, w4, adjacent), m, second = moments, self.counts[: weights.shape[1]], self.sums[1]
        # Satterthwaite's degrees of freedom, and fewer if squared weights and innovations both persist.
        uneven = np.maximum(w4 / w2**2 - 1 / m, 0.0)
        smooth = np.clip(adjacent / (w2**2 * uneven + 1e-300), 0, 1) * (self.sums[4] / second) ** 2
        v = np.minimum(uneven * (1 + smooth) / (1 - smooth), 0.5)
        # Few rows tell their own variance poorly, so a low one is drawn towards that of all rows.
        own = weighted * (m / w2) / second
        ratio = np.where(weighted > 0, np.maximum(own / (1 - v), (own + 2 * v) / (1 + v)), 0.0)
        return ratio, v, np.broadcast_to(w3 / (w2 * np.sqrt(w2)), v.shape)

    def curves(self, weights: Floats, windows: Ints, window_count: int) -> Floats:
        """(e, k, windows) unit vectors: the parts of each error that arise in (1 or k, n) windows of time."""
        curves = np.zeros((len(weights), len(self.counts), window_count))
        _fill_curves(self.shocks, self.sums[0], self.counts, weights, windows, curves)
        return curves


@summing_kernel
def _whiten(x: Floats, counts: Ints, shocks: Floats, sums: Floats) -> None:
    """The ``sums`` are the lag-1 coefficient, four sums of products, and a negligible residual's square."""
    for i in range(len(x)):
        now, before, own, later = x[i, 1:], x[i], shocks[i], shocks[i, 1:]
        lagged, energy = 0.0, before[0] ** 2
        for t in range(len(now)):
            lagged += now[t] * before[t]
            energy += now[t] * now[t]
        phi, unit = lagged / energy, 1 / math.sqrt(energy)
        own[0] = before[0] * math.sqrt(1 - phi * phi) * unit
        for t in range(len(now)):
            later[t] = (now[t] - phi * before[t]) * unit
        if counts[i] < len(own):
            own[counts[i]] = 0.0
        second, third, feedback, unwhitened = own[0] ** 2, own[0] ** 3, 0.0, 0.0
        for t in range(len(now)):
            square = later[t] * later[t]
            second += square
            third += square * later[t]
            feedback += square * before[t]
            unwhitened += later[t] * own[t]
        sums[0, i], sums[1, i], sums[2, i] = phi, second, third
        sums[3, i], sums[4, i], sums[5, i] = feedback * unit, unwhitened, NEGLIGIBLE * energy / counts[i]


@summing_kernel
def _weigh(
    x: Floats, shocks: Floats, negligible: Floats, counts: Ints, weights: Floats, moments: Floats, out: Floats
) -> None:
    """``out`` gets the sum of squares of weights times shocks, or 0 if the residuals there are negligible."""
    for i in range(len(x)):
        m, own, zeros = counts[i], i % weights.shape[1], 0
        for t in range(m):
            zeros += x[i, t] * x[i, t] <= negligible[i]
        for e in range(len(weights)):
            w = weights[e, own]
            if own == i:
                w2, w3, w4, adjacent, later = w[0] ** 2, w[0] ** 3, w[0] ** 4, 0.0, w[1:]
                for t in range(m - 1):
                    square = later[t] * later[t]
                    w2 += square
                    w3 += square * later[t]
                    w4 += square * square
                    adjacent += square * w[t] * w[t]
                adjacent -= w2 / m * (w2 + w2 / m - w[0] ** 2 - w[m - 1] ** 2)  # about the mean square
                moments[0, e, i], moments[1, e, i], moments[2, e, i], moments[3, e, i] = w2, w3, w4, adjacent
            weighted = raw = 0.0
            for t in range(m):
                weighted += (w[t] * shocks[i, t]) ** 2
            for t in range(m if zeros else 0):
                raw += (w[t] * x[i, t]) ** 2
            out[e, i] = 0.0 if zeros and raw <= negligible[i] * moments[0, e, own] else weighted


@summing_kernel
def _fill_curves(
    shocks: Floats, phi: Floats, counts: Ints, weights: Floats, windows: Ints, curves: Floats
) -> None:
    for i in range(len(shocks)):
        window, own, persistence = windows[i % len(windows)], i % weights.shape[1], phi[i]
        for e in range(len(weights)):
            # A shock also acts through the later rows that it persists into.
            curve, open_window, carried, total, norm = curves[e, i], window[counts[i] - 1], 0.0, 0.0, 0.0
            for t in range(counts[i] - 1, -1, -1):
                at = np.uint64(t)
                if window[at] != open_window:
                    curve[open_window], total, open_window = total, 0.0, window[at]
                carried = weights[e, own, at] + persistence * carried
                total += carried * shocks[i, at]
            curve[open_window] = total
            for j in range(len(curve)):
                norm += curve[j] * curve[j]
            norm = 1 / math.sqrt(norm) if norm > 0 else 0.0
            for j in range(len(curve)):
                curve[j] *= norm


@kernel
def window_sums(series: Floats, windows: Ints, window_count: int) -> Floats:
    """(m, 1 or k, window_count) from closed-up (m, 1 or k, n) series and (1 or k, n) window numbers."""
    sums = np.zeros((len(series), max(series.shape[1], len(windows)), window_count))
    for layer in range(len(series)):
        for i in range(sums.shape[1]):
            values, window = series[layer, i % series.shape[1]], windows[i % len(windows)]
            for t in range(len(values)):
                sums[layer, i, window[t]] += values[t]
    return sums


@kernel
def part_means(values: Floats, parts: Ints, count: int) -> tuple[Floats, Floats]:
    """(count, k) means of the rows in each part, zero where all are NaN; and how many are not."""
    sums, sizes = np.zeros((count, values.shape[1])), np.zeros((count, values.shape[1]))
    for t in range(len(values)):
        row, total, size = values[t], sums[parts[t]], sizes[parts[t]]
        for j in range(len(row)):
            present = row[j] == row[j]
            total[j] += row[j] if present else 0.0
            size[j] += present
    return sums / np.maximum(sizes, 1.0), sizes
