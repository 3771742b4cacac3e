"""Whether a family is so skewed that symmetric multipliers would miss its level."""

import numpy as np
import scipy

from xband.inference.band import Question
from xband.protocols import Bools, Floats

# Resamples of fewer units are too coarse to show a tail.
LEAST_UNITS = 10
# Symmetric multipliers serve while they miss at most this many times as often as they should.
TOLERATED_MISSES = 1.12
# Standard deviations by which the pooled skewness must exceed what normal data show by chance. A large
# family shows real skewness clearly, so more is asked of it, by this much for each e-fold of members.
EVIDENCE, EVIDENCE_GROWTH = 1.5, 0.3
# The most that one member counts in that pool, so that a few odd ones do not decide for thousands.
MOST_EVIDENCE = 12.0


def chance_skewness(variances: Floats) -> Floats:
    """The mean square skewness that an estimate shows on normal data, from its units' (J, ...) variances."""
    shares = variances / variances.sum(axis=0)
    second, third = (shares**2).sum(axis=0), (shares * shares**2).sum(axis=0)
    return (15 * third - 9 * second**2) * small_sample_factor(1 / second)


def small_sample_factor(units: Floats | int) -> Floats:
    return np.asarray(units * (units - 2) / ((units + 1) * (units + 3)))


def is_skewed(question: Question, skewness: Floats, chance: Floats, families: int, members: int) -> Bools:
    """(1 or e, families), from (e, k) skewness that is NaN for members with no band.

    ``members`` is the size of a whole family in cells, of which these may be a sample.
    """

    def pooled(values: Floats) -> Floats:
        return question.pool(np.sum, np.where(known, values, 0.0), families)

    known = np.isfinite(skewness) & (chance > 0)
    count = pooled(np.ones(skewness.shape))
    evidence = pooled(np.minimum(skewness**2 / chance, MOST_EVIDENCE)) / count
    beyond_chance = evidence > 1 + (EVIDENCE + EVIDENCE_GROWTH * np.log(count)) * np.sqrt(2 / count)

    # Skewness g multiplies the tail of t beyond x by about exp(g x^3 / 3) on one side, and divides the other.
    tests = count * members * families / skewness.shape[-1]
    reach = -scipy.special.ndtri((1 - question.level) / (question.tails * tests))
    excess = np.sqrt(np.maximum(pooled(skewness**2 - chance) / count, 0)) * (reach**3 / 3 + reach / 6)
    misses = np.cosh(excess) if question.tails == 2 else np.exp(excess)
    return beyond_chance & (misses > TOLERATED_MISSES)
