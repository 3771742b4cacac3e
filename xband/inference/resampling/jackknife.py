"""The delete-a-group jackknife, for groups of any sizes (Busing, Meijer and van der Leeden, 1999)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xband.inference.resampling.diagnostics import diagnose, diagnostic_outputs, enough
from xband.inference.resampling.empirical import present
from xband.inference.resampling.evaluate import Evaluator, Replicates
from xband.inference.resampling.samplers import estimates_of, scattered
from xband.inference.screening import screen
from xband.protocols import Block, Field, Fields, Floats, Status
from xband.schemes.units import Units


class Pseudo(NamedTuple):
    values: Floats  # (g, e, k); NaN for a group that is empty or whose fit failed
    mean: Floats  # (e, k) the bias-corrected estimate
    std_error: Floats


def pseudo_values(estimate: Floats, fits: Floats, sizes: Floats) -> Pseudo:
    """From (g, e, k) fits without each group, and the (g, k) numbers of values that they leave out."""
    share = (sizes / sizes.sum(axis=0))[:, None]
    used = (share > 0) & (share < 1) & np.isfinite(fits)
    odds = np.where(used, (1 - share) / share, 0.0)
    change = np.where(used, odds * (estimate - fits), 0.0)
    correction = (share * change).sum(axis=0) / (share * used).sum(axis=0)
    groups, kept = (share > 0).sum(axis=0), used.sum(axis=0)
    squares = np.where(used, (change - correction) ** 2 / odds, 0.0).sum(axis=0)
    variance = squares / (kept - 1) * (groups - 1) / groups
    usable = kept >= enough(groups)
    return Pseudo(
        np.where(used & usable, estimate + change, np.nan),
        np.where(usable, estimate + correction, np.nan),
        np.where(usable, np.sqrt(variance), np.nan),
    )


def jackknifed(evaluator: Evaluator, values: Floats, groups: Units, estimate: Floats) -> Pseudo:
    fits = evaluator.left_out(values, groups, np.arange(groups.count)).estimates
    return pseudo_values(estimate, fits, groups.totals(present(values)))


@dataclass(frozen=True, eq=False)
class Jackknife:
    evaluator: Evaluator
    groups: Units

    @property
    def outputs(self) -> Mapping[str, Field]:
        e, g = len(self.evaluator.estimator.estimands), self.groups.count
        return (
            {name: Field((e,)) for name in ("estimate", "bias_corrected", "bias", "std_error")}
            | {name: Field((g, e)) for name in ("pseudo_values", "influence")}
            | {"details": Field((len(self.evaluator.estimator.details),)), "has_data": Field((), np.bool_)}
            | diagnostic_outputs(self.evaluator.is_model, lead=(g,))
        )

    @property
    def cell_bytes(self) -> int:
        return 8 * (
            4 * len(self.groups.codes) + 10 * self.groups.count * len(self.evaluator.estimator.estimands)
        )

    def __call__(self, block: Block) -> Fields:
        values, groups = block.read(), self.groups
        screened = screen(values)
        estimate, details = estimates_of(self.evaluator.estimator, screened)

        def leave_out(kept: Floats, cells: object) -> Replicates:
            return self.evaluator.left_out(kept, groups, np.arange(groups.count))

        fits = scattered(leave_out, screened, groups.count, len(estimate), self.evaluator.is_model)
        flat = screened.status == Status.NO_VARIATION
        estimates = np.where(flat & (not self.evaluator.is_model), estimate, fits.estimates)
        sizes = groups.totals(present(values))
        pseudo = pseudo_values(estimate, estimates, sizes)
        change = np.where(np.isnan(pseudo.values), np.nan, estimates - estimate)
        return {
            "estimate": estimate,
            "bias_corrected": pseudo.mean,
            "bias": estimate - pseudo.mean,
            "std_error": pseudo.std_error,
            "pseudo_values": pseudo.values,
            "influence": change / pseudo.std_error,
            "details": details,
            "has_data": screened.status == Status.OK,
            **diagnose(fits._replace(estimates=estimates), estimate),
        }
