"""Linear trends."""

from dataclasses import dataclass

import numpy as np

from xband.protocols import Estimands, Estimator, Source
from xband.statistics.least_squares import LeastSquares
from xband.statistics.periods import check_period, elapsed
from xband.statistics.season import SeasonChoice, check_season, seasonal_cycle
from xband.validation import check_choice


@dataclass(frozen=True)
class Trend:
    """The least-squares slope against time.

    Parameters
    ----------
    per
        The period of the rate: "hour", "day", "week", "month", "year", "decade" or "century". An axis of
        plain numbers is taken as it is, "decade" means ten of its units, and the result's units say so.
    family
        "gaussian".
    season
        "auto" fits the seasonal cycle jointly with the slope on sub-annual dates that span two years or
        more. "remove" and "keep" decide for yourself. The attribute ``season`` says what was done.
    """

    per: str = "year"
    family: str = "gaussian"
    season: SeasonChoice = "auto"

    def __post_init__(self) -> None:
        check_period(self.per)
        check_choice("family", self.family, ("gaussian",))
        check_season(self.season)

    def bind(self, source: Source) -> Estimator:
        time, rate_unit = elapsed(source.axis, self.per)
        season = seasonal_cycle(source.axis, self.season)
        spread = time.std() or 1.0
        design = np.column_stack([np.ones(len(time)), (time - time.mean()) / spread, season.columns])
        return LeastSquares(
            estimands=Estimands(["trend"], scalar=True, units=f"{{}} {rate_unit}", long_name="trend of {}"),
            provenance={"statistic": "trend", "per": self.per, "season": season.note},
            design=design,
            contrasts=np.eye(design.shape[1])[[1]] / spread,
            slow_terms=2,
        )
