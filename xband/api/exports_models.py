"""Public names: models."""

from xband.api import scores
from xband.api.fit import fit
from xband.api.predict import predict
from xband.api.residual_noise import ResidualNoise
from xband.statistics.models.compartments import Compartments
from xband.statistics.models.model import Model
from xband.statistics.models.observation import (
    Binomial,
    LogNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
)

__all__ = [
    "Binomial",
    "Compartments",
    "LogNormal",
    "Model",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "ResidualNoise",
    "StudentT",
    "fit",
    "predict",
    "scores",
]
