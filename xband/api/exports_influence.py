"""Public names: influence."""

from xband.api.influence_bands import influence_bands
from xband.api.significance import exceedance, fdr, field_significance
from xband.api.transform import transform

__all__ = ["exceedance", "fdr", "field_significance", "influence_bands", "transform"]
