"""Errors of an estimate under serial dependence. docs/method.md explains the method."""

from xband.inference.serial.band import SerialBands
from xband.inference.serial.model import NoiseFit, NoiseModel

__all__ = ["NoiseFit", "NoiseModel", "SerialBands"]
