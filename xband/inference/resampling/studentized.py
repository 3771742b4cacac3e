"""The standard error inside each replicate, and BCa's constants. Both come from a block jackknife."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy

from xband.inference.resampling.empirical import present
from xband.inference.resampling.evaluate import Evaluator, Replicates, as_cells, from_cells, in_batches
from xband.inference.resampling.jackknife import jackknifed, pseudo_values
from xband.inference.resampling.limits import Correction
from xband.inference.resampling.ordered import Draws
from xband.inference.resampling.samplers import SchemeSampler
from xband.protocols import Floats, Ints
from xband.schemes.bound import Blocks, DirichletWeights, Drawing, Nested, Observer, ResidualBlocks, Simulated
from xband.schemes.units import Units
from xband.statistics.quantile import Quantiles

# Neighbouring blocks are left out together beyond these numbers. The first multiplies every replicate's cost.
INNER_GROUPS = 32
ACCELERATION_GROUPS = 512
TIE = 1e-13
# Of the draws' standard deviation. A higher floor costs coverage.
QUANTILE_FLOOR = 0.15


def _grouped(places: Ints, most: int) -> Ints:
    count = int(places.max()) + 1
    return places * min(count, most) // count


def _groups(sampler: SchemeSampler, most: int) -> Units:
    """The rows in blocks that the scheme treats as independent."""
    scheme = sampler.scheme.blocks if isinstance(sampler.scheme, ResidualBlocks) else sampler.scheme
    if isinstance(scheme, Blocks | Nested):
        return Units.of(_grouped(scheme.places, most)[scheme.units.codes])
    return Units.of(
        _grouped(np.arange(sampler.rows) if isinstance(scheme, Simulated) else scheme.windows.codes, most)
    )


def _errors(draws: Floats, estimate: Floats) -> Floats:
    """Draws less the estimate, and zero where they differ by rounding alone, as on discrete data."""
    errors = draws - estimate
    size = np.abs(estimate) + np.max(np.abs(errors), axis=0, where=np.isfinite(errors), initial=0.0)
    return np.where(np.abs(errors) <= TIE * size, 0.0, errors)


def correction(sampler: SchemeSampler, values: Floats, estimate: Floats, draws: Floats) -> Correction:
    groups = _groups(sampler, ACCELERATION_GROUPS)
    pseudo = jackknifed(sampler.evaluator, values, groups, estimate)
    influence = np.nan_to_num((pseudo.values - pseudo.mean) * groups.totals(present(values))[:, None])
    acceleration = (influence**3).sum(axis=0) / (6 * (influence**2).sum(axis=0) ** 1.5)
    count = np.count_nonzero(~np.isnan(draws), axis=0)
    below = 0.5 - np.nansum(np.sign(_errors(draws, estimate)), axis=0) / (2 * count)
    bias = scipy.special.ndtri(below)
    return Correction(np.where(np.isfinite(bias), bias, np.nan), np.nan_to_num(acceleration))


def studentized(
    sampler: SchemeSampler, values: Floats, numbers: Ints, estimate: Floats, draws: Floats
) -> tuple[Floats, Floats]:
    """Draws whose percentiles are the bootstrap-t limits, and the standard error that they rest on."""
    scheme, evaluator, groups = sampler.scheme, sampler.evaluator, _groups(sampler, INNER_GROUPS)
    each = evaluator.replicate_bytes(values) + 64 * INNER_GROUPS * estimate.size
    leave_out: Callable[[range], tuple[Floats, Floats]]
    if isinstance(scheme, Blocks | Nested):
        leave_out = partial(_without_drawn_blocks, evaluator, values, scheme)
    elif isinstance(scheme, DirichletWeights):
        leave_out = partial(_without_weights, evaluator, values, scheme, groups)
    else:
        leave_out = partial(_without_new_values, evaluator, values, sampler.observer(values, numbers), groups)
        each += 4 * values.nbytes

    def std_errors(batch: range) -> Replicates:
        own = _to_cells(draws[batch.start : batch.stop])
        return Replicates(from_cells(pseudo_values(own, *leave_out(batch)).std_error, len(batch)))

    inner = in_batches(std_errors, range(len(draws)), each + values.nbytes // groups.count).estimates
    std_error, errors = jackknifed(evaluator, values, groups, estimate).std_error, _errors(draws, estimate)
    if isinstance(evaluator.estimator, Quantiles):
        # A quantile's jackknife rests on a few spacings, and can be near zero.
        least = QUANTILE_FLOOR * Draws(draws).std_error
        std_error, inner = np.maximum(std_error, least), np.maximum(inner, least)
    # Ties can leave a replicate no error of its own. It takes the data's.
    std_error = np.where(std_error > TIE * np.abs(estimate), std_error, np.nan)
    inner = np.where(inner <= 1e-8 * std_error, std_error, inner)
    return estimate - std_error * errors / inner, std_error


def _to_cells(draws: Floats) -> Floats:
    """From (b, e, k) to (e, b k)."""
    return draws.transpose(1, 0, 2).reshape(draws.shape[1], -1)


# Each of these gives a batch's (g, e, b k) fits without each group, and the (g, b k) sizes of the groups.


def _without_drawn_blocks(
    evaluator: Evaluator, values: Floats, scheme: Drawing, batch: range
) -> tuple[Floats, Floats]:
    drawn, places = scheme.drawn(batch), _grouped(scheme.places, INNER_GROUPS)
    held, fits, sizes = scheme.units.totals(present(values)), [], []
    for group in range(places.max() + 1):
        kept = np.where(places == group, -1, drawn)
        fits.append(_to_cells(evaluator.drawn(values, scheme.units, kept, batch).estimates))
        sizes.append(held[drawn[:, places == group]].sum(axis=1).ravel())
    return np.stack(fits), np.stack(sizes)


def _without_weights(
    evaluator: Evaluator, values: Floats, scheme: DirichletWeights, groups: Units, batch: range
) -> tuple[Floats, Floats]:
    weights, used, fits, sizes = scheme.weights(batch), present(values).astype(np.float64), [], []
    for group in range(groups.count):
        inside = groups.codes == group
        fits.append(_to_cells(evaluator.weighted(values, weights * ~inside, batch).estimates))
        sizes.append((weights[:, inside] @ used[inside]).ravel())
    return np.stack(fits), np.stack(sizes)


def _without_new_values(
    evaluator: Evaluator, values: Floats, observe: Observer, groups: Units, batch: range
) -> tuple[Floats, Floats]:
    cells = as_cells(values, observe(batch))
    fits = evaluator.left_out(cells, groups, np.arange(groups.count)).estimates
    return fits, groups.totals(present(cells))
