"""Simultaneous bands from influence curves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xband import engine
from xband.api.binding import cluster_codes, question_for, run_attrs
from xband.api.influence_arguments import PerEstimand, Transform, Transforms, per_estimand
from xband.api.multiplier_bands import multiplier_dataset
from xband.api.transform import map_limits
from xband.engine import Panel
from xband.inference.band import check_replicates
from xband.inference.multiplier import KINDS, InfluenceBands
from xband.inference.multiplier.serial import serial_influence_bands
from xband.labels.band_result import band_dataset
from xband.labels.layout import Layout
from xband.labels.source import LabelledSource
from xband.labels.variables import Data, Dims, Over
from xband.protocols import Argument, Array, Fields, Seed
from xband.schemes.streams import resolve_seed
from xband.validation import check_choice


def influence_bands(
    influence: Data,
    estimate: PerEstimand | None = None,
    *,
    dim: Dims,
    over: Over = ...,
    level: float = 0.95,
    side: str = "two-sided",
    null: PerEstimand | None = None,
    multipliers: str = "auto",
    studentize: bool = True,
    std_error: PerEstimand | None = None,
    transform: Transform | Mapping[Any, Transform] = None,
    dependence: str | None = None,
    cluster: Argument | None = None,
    replicates: int = 2000,
    seed: Seed = None,
) -> xr.Dataset:
    """A confidence band that holds for many estimates at once, from their influence curves.

    Parameters
    ----------
    influence
        One value per row and estimand, such that an estimate's error is about the mean of its curve. The
        variables of a Dataset become the dimension ``estimand``. A curve with a NaN gets a ``status``.
    estimate
        The estimates: a number, a DataArray, or a Dataset or mapping by estimand. By default, the means of
        the curves, which are otherwise centred.
    dim
        The dimension of the rows. A tuple pools several.
    over
        The dimensions of the result that hold jointly: ``...`` for all, ``()`` for none.
    level
        The probability that the band holds the truth everywhere in a family.
    side
        "two-sided"; "lower" (or "greater") for a lower limit alone; "upper" (or "less").
    null
        The value that is tested, given as ``estimate`` is. By default 0 on the transformed scale, which is 1
        under "log".
    multipliers
        "rademacher", "mammen", "webb", "normal" or "multinomial". "auto" takes Rademacher signs, or normal
        multipliers for very few rows or clusters, and adds multinomial counts for a family that is too skewed
        for those. The variable ``multipliers`` says which.
    studentize
        Whether each replicate gets its own standard error, which small samples need. False gives the
        classical band, with normal pointwise intervals.
    std_error
        Standard errors to use in place of those that the curves imply. They only scale the half-widths.
    transform
        The scale of ``influence`` and ``std_error``, if it is not that of ``estimate`` and ``null``: "log",
        "logit", a pair of functions (forward, inverse), or a mapping from estimand to one of those.
    dependence
        "independent", or "serial" to allow for autocorrelation as ``bands`` does. By default it is serial if
        ``dim`` is time-like and there is no ``cluster``.
    cluster
        Labels along ``dim``, or their name. Rows may depend on each other within a cluster, but not between.
    replicates
        How many replicates calibrate the band. If there are fewer patterns of signs, each is used once.
    seed
        An int, a Generator, or the ``seed`` attribute of an earlier result.

    Returns
    -------
    xarray.Dataset
        The variables that ``bands`` returns. It is lazy if the input is.

    Raises
    ------
    ValueError, TypeError
        If an argument cannot be used. A curve that cannot be used gets NaN limits and a ``status``.

    References
    ----------
    Montiel Olea and Plagborg-Moller (2019), Simultaneous confidence bands, J. Applied Econometrics 34.

    Examples
    --------
    >>> ey1, ey0 = np.random.default_rng(0).normal(size=(2, 500))
    >>> curves = xr.Dataset({"ey1": ("id", ey1), "ey0": ("id", ey0), "ate": ("id", ey1 - ey0)})
    >>> band = xb.influence_bands(curves, {"ey1": 0.5, "ey0": 0.45, "ate": 0.05}, dim="id", seed=0)
    >>> band.significant.values
    array([ True,  True, False])
    """
    check_choice("multipliers", multipliers, ("auto", *KINDS))
    check_choice("dependence", dependence, (None, "serial", "independent"))
    if not isinstance(studentize, bool | np.bool_):
        raise TypeError(f"studentize must be True or False, not {studentize!r}.")
    source = LabelledSource(influence, dim, name="influence")
    clusters = None if cluster is None else cluster_codes(source, cluster)
    serial = dependence == "serial" or (dependence is None and clusters is None and source.time_like)
    if serial:
        _check_serial(source, clusters is not None, multipliers, studentize)
    panel, layout = source.unpack(None, over, series_dim="estimand")
    layout = replace(layout, long_name="estimate")
    question = question_for(layout, level, side)
    replicates, seed = check_replicates(replicates, question.level), resolve_seed(seed)

    transforms = None if transform is None else Transforms.of(layout, transform)
    given = _Given.of(layout, estimate, std_error, null, transforms)
    panel = panel.with_constants(**given.constants)
    directions = None if transforms is None or question.tails == 2 else _directions(panel, transforms)
    if directions is not None:
        panel = _turned(panel, directions)

    described: dict[str, Any] = {"linked": transforms is not None, "null": given.null}
    if serial:
        lone = panel.members == 1
        spectral = serial_influence_bands(source.axis, question, replicates, seed, given.names, lone)
        fields = engine.map_families(spectral, panel)
        described |= spectral.provenance | run_attrs(question, replicates, seed)
        result = band_dataset(layout, _turned_back(fields, directions), **described)
    else:
        method = InfluenceBands(
            question=question,
            rows=panel.rows,
            clusters=clusters,
            family_cells=panel.members,
            replicates=replicates,
            seed=seed,
            kind=multipliers,
            studentize=bool(studentize),
            given=given.names,
        )
        fields = engine.map_families(method, panel)
        result = multiplier_dataset(layout, _turned_back(fields, directions), method, **described)
    if transforms is None:
        return result
    return map_limits(result, transforms.inverses, transforms.which, past_turns=False)


def _check_serial(source: LabelledSource, clustered: bool, multipliers: str, studentize: bool) -> None:
    if clustered:
        raise ValueError(
            'dependence="serial" cannot be combined with cluster, which allows for any dependence within a '
            "cluster and none between them. Leave one of them out."
        )
    if multipliers not in ("auto", "normal") or not studentize:
        argument = f"multipliers={multipliers!r}" if studentize else "studentize=False"
        raise ValueError(
            f"{argument} needs independent rows, but those along dim={source.sample_dims[0]!r} are taken as "
            'serially dependent. Leave it out, or pass dependence="independent" or cluster=.'
        )


@dataclass(frozen=True)
class _Given:
    """The arguments with a value for each estimand, on the transformed scale."""

    constants: dict[str, Array]
    null: float | None  # for the attributes, if it is one number

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self.constants if name != "null")

    @classmethod
    def of(
        cls, layout: Layout, estimate: Any, std_error: Any, null: Any, transforms: Transforms | None
    ) -> "_Given":
        def forward(values: Array) -> Array:
            return values if transforms is None else transforms.forward(values)

        constants = {"null": layout.constant(0.0, "null")}
        if null is not None:
            natural = per_estimand(layout, null, "null", fill=np.nan)
            left_out = np.isnan(natural) & isinstance(null, Mapping)
            constants["null"] = np.where(left_out, 0.0, forward(natural))
        if estimate is not None:
            constants["estimate"] = forward(per_estimand(layout, estimate, "estimate"))
        if std_error is not None:
            constants["std_error"] = per_estimand(layout, std_error, "std_error")
            if not engine.is_lazy(constants["std_error"]) and (constants["std_error"] < 0).any():
                raise ValueError("std_error has negative values. Give standard errors, or leave it out.")
        plain = 0.0 if null is None and transforms is None else null
        return cls(constants, float(plain) if isinstance(plain, int | float) else None)


def _directions(panel: Panel, transforms: Transforms) -> Array | None:
    """-1 where a transform falls, since the one limit is then on the other side; None if none does."""
    if not transforms.may_fall:
        return None
    near = panel.constants.get("estimate")
    if near is None:
        near = _curves(panel).mean(axis=tuple(range(panel.row_axes)))[None]
    directions = transforms.directions(near)
    return directions if engine.is_lazy(directions) or (directions < 0).any() else None


def _curves(panel: Panel) -> Array:
    return panel.channels[0] if engine.is_lazy(panel.channels[0]) else np.asarray(panel.channels[0])


def _turned(panel: Panel, directions: Array) -> Panel:
    turned = {
        name: panel.constants[name] * directions for name in ("null", "estimate") if name in panel.constants
    }
    return replace(panel, channels=(_curves(panel) * directions,)).with_constants(**turned)


def _turned_back(fields: Fields, directions: Array | None) -> Fields:
    if directions is None:
        return fields
    turned = {"estimate": fields["estimate"] * directions}
    for names in (("lower", "upper"), ("pointwise_lower", "pointwise_upper")):
        ends = [fields[name] * directions for name in names]
        turned |= {names[0]: np.minimum(*ends), names[1]: np.maximum(*ends)}
    return {**fields, **turned}
