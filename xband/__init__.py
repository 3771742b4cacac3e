"""Simultaneous bands, exact CDF bands and block bootstraps for xarray."""

from xband import accessor  # noqa: F401
from xband._version import __version__  # noqa: F401
from xband.api.bands import bands  # noqa: F401
from xband.api.exports_distributions import *  # noqa: F403
from xband.api.exports_influence import *  # noqa: F403
from xband.api.exports_jobs import *  # noqa: F403
from xband.api.exports_models import *  # noqa: F403
from xband.api.exports_resampling import *  # noqa: F403
from xband.options import set_options  # noqa: F401
from xband.statistics.mean import Mean  # noqa: F401
from xband.statistics.trend import Trend  # noqa: F401
