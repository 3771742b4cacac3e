"""Return levels."""

import xarray as xr
from scipy import stats

import xband as xb

from ._race import Race


class ReturnLevels(Race):
    """xband's call gives limits too, from the profile likelihood; the peer's only estimates."""

    work = "`ReturnLevel` estimates, 1000 cells of 60 maxima"
    peer = "scipy"
    must = 50
    goal = 200

    def setup(self):
        maxima = stats.genextreme.rvs(-0.1, 30, 5, size=(60, 1000), random_state=0)
        self.maxima = xr.DataArray(maxima, dims=("time", "cell"))

    def time_xband(self):
        xb.bands(self.maxima, xb.ReturnLevel(100), seed=0)

    def time_scipy(self):
        for series in self.maxima.values.T:
            stats.genextreme.ppf(0.99, *stats.genextreme.fit(series))
