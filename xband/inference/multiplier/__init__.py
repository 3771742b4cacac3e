"""Simultaneous bands for independent rows or clusters, from multiplier-weighted sums of influence curves."""

from xband.inference.multiplier.estimators import EstimatorBands
from xband.inference.multiplier.influence import InfluenceBands
from xband.inference.multiplier.method import KINDS

__all__ = ["KINDS", "EstimatorBands", "InfluenceBands"]
