"""Row 30: trend maps with errors from a control run, which may be too quiet; and ``discoveries``."""

from functools import partial

import xband as xb
from asv_bench.studies.coverage.case import Case, Trial, trial_of
from asv_bench.studies.coverage.noises import labelled, noise

ROW, STEPS, CELLS = 30, 50, 30


def with_control(kind, control_kind, scale, rng):
    control = xb.Reference(labelled(scale * noise(control_kind, 12 * STEPS, CELLS, rng)))
    data = labelled(noise(kind, STEPS, CELLS, rng))
    return trial_of(xb.bands(data, "trend", dependence=control, replicates=500, seed=rng))


def null_map(rng):
    band = xb.bands(labelled(noise("ar.5", STEPS, CELLS, rng)), "trend", replicates=100, seed=rng)
    at_least = xb.discoveries(band).at_least.item()
    return Trial(at_least, at_least, CELLS)


CONTROLS = {
    "arma": ("arma", "arma", 1.0, 0.92),
    "skewed": ("skewed", "skewed", 1.0, 0.92),
    "ar.5, scaled by 0.7": ("ar.5", "ar.5", 0.7, 0.92),
    "ar.5, white of the same variance": ("ar.5", "white", 0.75**-0.5, 0.92),
}
CASES = [
    Case(ROW, f"Reference, {name}", partial(with_control, *own), 0.95, must_cover)
    for name, (*own, must_cover) in CONTROLS.items()
]
CASES.append(Case(ROW, "discoveries on null maps", null_map, 0.95, 0.93, has_width=False))
