"""The standard error inside each replicate, and BCa's constants. Both come from a block jackknife."""

import numpy as np
import scipy

from xband.inference.resampling.empirical import present
from xband.inference.resampling.evaluate import Replicates, as_cells, from_cells, in_batches
from xband.inference.resampling.jackknife import jackknifed, pseudo_values
from xband.inference.resampling.limits import Correction
from xband.inference.resampling.samplers import SchemeSampler
from xband.protocols import Floats, Ints
from xband.schemes.bound import Blocks, DirichletWeights, Nested, ResidualBlocks, Simulated
from xband.schemes.units import Units

# Neighbouring blocks are left out together beyond these numbers. The first multiplies every replicate's cost.
INNER_GROUPS = 32
ACCELERATION_GROUPS = 512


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


def correction(sampler: SchemeSampler, values: Floats, estimate: Floats, draws: Floats) -> Correction:
    groups = _groups(sampler, ACCELERATION_GROUPS)
    pseudo = jackknifed(sampler.evaluator, values, groups, estimate)
    influence = np.nan_to_num((pseudo.values - pseudo.mean) * groups.totals(present(values))[:, None])
    acceleration = (influence**3).sum(axis=0) / (6 * (influence**2).sum(axis=0) ** 1.5)
    count = np.count_nonzero(~np.isnan(draws), axis=0)
    below = ((draws < estimate).sum(axis=0) + (draws <= estimate).sum(axis=0)) / (2 * count)
    bias = scipy.special.ndtri(below)
    return Correction(np.where(np.isfinite(bias), bias, np.nan), np.nan_to_num(acceleration))


def studentized(
    sampler: SchemeSampler, values: Floats, numbers: Ints, estimate: Floats, draws: Floats
) -> tuple[Floats, Floats]:
    """Draws whose percentiles are the bootstrap-t limits, and the standard error that they rest on."""
    scheme, evaluator, groups = sampler.scheme, sampler.evaluator, _groups(sampler, INNER_GROUPS)
    used = present(values).astype(np.float64)
    observe = (
        None if isinstance(scheme, Blocks | Nested | DirichletWeights) else sampler.observer(values, numbers)
    )

    def std_errors(batch: range) -> Replicates:
        own = draws[batch.start : batch.stop]
        if observe is not None:
            cells = as_cells(values, observe(batch))
            found = jackknifed(evaluator, cells, groups, np.hstack(list(own))).std_error
            return Replicates(from_cells(found, len(batch)))
        fits, sizes = [], []
        if isinstance(scheme, Blocks | Nested):
            drawn, places = scheme.drawn(batch), _grouped(scheme.places, INNER_GROUPS)
            held = scheme.units.totals(used)
            for group in range(places.max() + 1):
                fits.append(
                    evaluator.drawn(values, scheme.units, np.where(places == group, -1, drawn), batch)
                )
                sizes.append(held[drawn[:, places == group]].sum(axis=1))
        elif isinstance(scheme, DirichletWeights):
            weights = scheme.weights(batch)
            for group in range(groups.count):
                fits.append(evaluator.weighted(values, weights * (groups.codes != group), batch))
                sizes.append((weights * (groups.codes == group)) @ used)
        side_by_side = np.stack([np.hstack(list(fit.estimates)) for fit in fits])
        found = pseudo_values(
            np.hstack(list(own)), side_by_side, np.reshape(sizes, (len(sizes), -1))
        ).std_error
        return Replicates(from_cells(found, len(batch)))

    each = evaluator.replicate_bytes(values) + 64 * INNER_GROUPS * estimate.size
    each += values.nbytes * 4 if observe is not None else values.nbytes // groups.count
    inner = in_batches(std_errors, range(len(draws)), each).estimates
    std_error = jackknifed(evaluator, values, groups, estimate).std_error
    return estimate - std_error * np.where(draws == estimate, 0.0, (draws - estimate) / inner), std_error
