"""Calibration by studentised multinomial counts, which see the skewness that symmetric multipliers cannot."""

import numpy as np

from xband.inference.band import Question, maxima_p_value, maxima_quantile, to_members
from xband.inference.multiplier.calibration import Calibration, t_critical
from xband.inference.multiplier.curves import Curves
from xband.inference.multiplier.draws import BATCH, Sampler
from xband.protocols import Bools, Fields, Floats

# Members share one critical value, since a sample that hides its long tail is the one that needs it. But
# one whose resampled t reaches this many times as far as Student's begins to be, and then wholly is, widened
# on its own account instead of widening its family.
OWN_REACH = (1.75, 2.25)
REACH_TAIL = 0.025


def resample(
    question: Question, curves: Curves, chosen: Bools, measured: Fields, families: int, count: int, seed: int
) -> tuple[Fields, Floats]:
    """What the ``chosen`` (e, k) members' own replicates say, and their (1 or e, families, b) maxima."""
    dof, observed = measured["dof"][chosen], measured["observed"][chosen]
    sampler = Sampler("multinomial", True, count, seed, effective_units=dof + 1)
    draws = np.empty((np.count_nonzero(chosen), count), np.float32)
    batches = sampler.batches(curves.columns(np.flatnonzero(chosen)), 1)
    for start, batch in zip(range(0, count, BATCH), batches, strict=True):
        draws[:, start : start + BATCH] = question.extremity(batch).T

    critical, p_value, stretch = np.full((3, *chosen.shape), np.nan)
    as_far = np.count_nonzero(draws >= observed[:, None], axis=1)
    p_value[chosen] = np.where(np.isnan(observed), np.nan, (1 + as_far) / (1 + count))
    ordered = np.sort(draws, axis=1)
    critical[chosen] = maxima_quantile(ordered, question.level)
    reach = maxima_quantile(ordered, 1 - REACH_TAIL * question.tails) / t_critical(dof, REACH_TAIL)
    stretch[chosen] = 1 + (reach - 1) * np.interp(reach, OWN_REACH, [0, 1])

    draws /= stretch[chosen][:, None].astype(np.float32)
    maxima = np.full((len(chosen), families, count), -np.inf)
    sizes = chosen.reshape(len(chosen) * families, -1).sum(axis=1)
    for target, size, stop in zip(maxima.reshape(-1, count), sizes, np.cumsum(sizes), strict=True):
        target[:] = draws[stop - size : stop].max(axis=0, initial=-np.inf)
    own = {"own_critical": critical, "own_p_value": p_value, "stretch": stretch}
    return own, maxima.max(axis=0, keepdims=True) if question.joint_estimands else maxima


def from_resampled(question: Question, measured: Fields, maxima: Floats) -> Calibration:
    stretch, maxima = measured["stretch"], np.sort(maxima, axis=-1)
    critical = stretch * to_members(maxima_quantile(maxima, question.level), stretch.shape[-1])
    p_adjusted = maxima_p_value(maxima, measured["observed"] / stretch)
    return Calibration(critical, measured["own_critical"], p_adjusted, measured["own_p_value"])
