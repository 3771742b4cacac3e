"""A fit's residuals, as the noise of a prediction."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from xband import engine
from xband.core import Axis
from xband.inference.block_length import block_lengths, shared_length
from xband.labels.source import LabelledSource
from xband.labels.time import along_dates
from xband.models.noise import ResidualResampling
from xband.schemes.blocks import BlockLength, check_block_length
from xband.validation import check_choice

SAMPLE_CELLS = 256


class ResidualNoise:
    """Noise for ``predict``: one sequence of moving blocks of a fit's residuals for each path.

    All series and cells share the blocks' positions, so sums over regions and weeks keep their dependence. A
    series with no residual at a drawn position takes its nearest one.

    Parameters
    ----------
    fit
        The result of ``fit``.
    block_length
        In time steps. "auto" estimates one length from a sample of the residuals, and so computes the chunks
        of a lazy fit that hold them: persist the fit first. With a number, nothing is computed.
    scale
        "auto" lets the noise of counts, and of other values that stop at zero, follow their mean: new counts
        are whole numbers, and none is negative. Other noise is added, as with "additive". "multiplicative"
        keeps each value's ratio to the curve. Under all three, the noise has the variance of its season.

    Attributes
    ----------
    block_length : int
        The length in use.

    Raises
    ------
    ValueError
        If the block is as long as the series, or "multiplicative" meets a negative value.

    Examples
    --------
    >>> y = xr.DataArray(np.arange(40.0) + np.random.default_rng(0).normal(size=40), dims="time")
    >>> noise = xb.ResidualNoise(xb.fit(y, "trend"), block_length=4)
    >>> xb.predict(xb.bootstrap(y, "trend", seed=0), "trend", [40, 41], noise=noise, seed=0).draws.shape
    (2000, 2)
    """

    def __init__(self, fit: xr.Dataset, block_length: BlockLength = "auto", scale: str = "auto") -> None:
        if not isinstance(fit, xr.Dataset) or not {"residual", "fitted"} <= set(fit.data_vars):
            raise TypeError("fit must be the result of xband.fit(data, model), which holds the residuals.")
        if "quantile" in fit.attrs:
            raise ValueError(
                "fit is the curve of a quantile, which new values do not scatter about. Predict it without "
                "noise, or fit without quantile."
            )
        self.scale = check_choice("scale", scale, ("auto", "additive", "multiplicative"))
        self.dim = fit.attrs.get("dim", "time")
        fit = along_dates(fit, self.dim)
        if pooled := [d for d in fit["residual"].dims if d not in (*fit["loss"].dims, self.dim, "series")]:
            raise ValueError(
                f"The residuals also run along {pooled}, which the fit pooled. Select one, such as "
                f"fit.isel({pooled[0]}=0)."
            )
        if scale == "multiplicative":
            _check_not_negative(fit)
        source = LabelledSource(fit["residual"], self.dim, name="fit")
        terms = fit.sizes.get("curve_term", fit.sizes.get("estimand", 1) + fit.sizes.get("season_term", 0))
        self._axis, self._facts = source.axis, (fit.attrs.get("family", "gaussian") != "gaussian", terms)
        self._fit = fit[["residual", "fitted"]].isel({} if source.order is None else {self.dim: source.order})
        check_block_length(block_length, source.axis.length)
        if isinstance(block_length, str):
            sample = engine.read_sample(source.unpack()[0], SAMPLE_CELLS).read()[0]
            block_length = shared_length(block_lengths(sample, self._axis.slots, "moving"), self._axis.length)
        self.block_length: int = int(block_length)

    def __repr__(self) -> str:
        return f"ResidualNoise(block_length={self.block_length}, scale={self.scale!r})"

    def bind(
        self, names: Sequence[str] | None, axis: Axis, seed: int
    ) -> tuple[ResidualResampling, dict[str, list[xr.DataArray]]]:
        """The noise at new rows, and what it reads for each of a model's outputs, or else for all."""
        noise = ResidualResampling(self._axis, axis, self.block_length, self.scale, *self._facts, seed)
        parts = self._of_series(names)
        return noise, {name: [part[name] for part in parts] for name in ("residual", "fitted")}

    def _of_series(self, names: Sequence[str] | None) -> list[xr.Dataset]:
        fit, residual = self._fit, self._fit["residual"]
        held = labels = np.atleast_1d(fit["series"].values).tolist() if "series" in fit.coords else []
        if "series" in residual.dims and not engine.is_lazy(residual.data):
            filled = residual.notnull().any([d for d in residual.dims if d != "series"]).values
            held = [name for name, has in zip(labels, filled, strict=True) if has]
        if names is not None and not labels and len(names) == 1:
            return [fit]
        if missing := [name for name in names or labels if name not in held]:
            way_out = "Predict the others alone, with series=[...]" if names else "Leave them out of the fit"
            raise ValueError(f"noise has no residuals for the series {missing}. {way_out}, or use no noise.")
        return (
            [fit] if names is None or "series" not in fit.dims else [fit.sel(series=name) for name in names]
        )


def _check_not_negative(fit: xr.Dataset) -> None:
    """A lazy fit is left blank in such cells."""
    fitted, residual = fit["fitted"].variable, fit["residual"].variable
    if not engine.is_lazy(residual.data) and (
        count := int(((fitted < 0) | (fitted + residual < -1e-6 * abs(fitted))).sum())
    ):
        raise ValueError(
            f"scale='multiplicative' needs zeros or positive values and fitted values, and {count} are "
            "negative. Leave scale out."
        )
