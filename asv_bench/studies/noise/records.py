"""Windows of real series whose truth is known, from a folder of netCDF files.

``control*.nc`` holds unforced model runs, which have no trend once their drift is removed. ``ensemble*.nc``
has the dimension ``member``, and the members' mean is the truth. Every variable runs along ``time``, in
years, at annual or monthly steps. Files with one attribute ``publisher``, up to a semicolon, are one source.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

LENGTHS = {False: (15, 30, 45, 70, 120, 200), True: (60, 120, 240, 480, 840)}  # by whether they are months
WINDOWS = 600


@dataclass(frozen=True, eq=False)
class Windows:
    source: str
    name: str
    statistic: str
    values: np.ndarray  # (n, k)
    errors: np.ndarray  # (k,) of the statistic; a trend's are per year
    ideal: np.ndarray  # (k,) half-widths of 90% intervals that know the sampling distribution
    monthly: bool
    regional: bool = False  # from a grid of a hundred series or more

    @property
    def data(self) -> xr.DataArray:
        return labelled(self.values, self.monthly)


def labelled(values: np.ndarray, monthly: bool) -> xr.DataArray:
    time = xr.date_range("1900", periods=len(values), freq="MS") if monthly else np.arange(len(values))
    return xr.DataArray(values, {"time": time}, ("time", "window"))


def weights(statistic: str, n: int, monthly: bool) -> np.ndarray:
    if statistic == "mean":
        return np.full(n, 1 / n)
    year = 12 if monthly else 1
    years = np.arange(n) // year - (n // year - 1) / 2  # centred within each month, as a fitted cycle does
    return years / (years @ years)


def _of_runs(runs: np.ndarray, w: np.ndarray, year: int) -> Iterator[tuple]:
    n = len(w)
    for run in runs.T:
        run = run[np.isfinite(run)]
        if len(run) < 4 * n:
            continue
        steps = np.arange(len(run))
        run = run - np.polynomial.Legendre.fit(steps, run, 1 + (len(run) >= 10 * n))(steps)
        every = np.lib.stride_tricks.sliding_window_view(run, n)[:: year * max(1, n // year // 8)]
        errors = every @ w
        yield every[::2].T, errors[::2], np.quantile(np.abs(errors), 0.9)


def _of_ensembles(
    ensembles: np.ndarray, w: np.ndarray, year: int, rng: np.random.Generator
) -> Iterator[tuple]:
    n = len(w)
    for members in ensembles:
        members = members[:, np.isfinite(members).any(axis=0)]
        members = members[np.isfinite(members).all(axis=1)]
        if len(members) < n or members.shape[1] < 10:
            continue
        for start in year * np.unique(rng.integers((len(members) - n) // year + 1, size=12)):
            values, count = members[start : start + n], members.shape[1]
            errors = (w @ values - (w @ values).mean()) * np.sqrt(count / (count - 1))
            yield values, errors, 1.645 * errors.std()


def read(folder: Path, monthly: bool, seed: int = 0, most: int = WINDOWS) -> list[Windows]:
    """Trends in each variable at each length. Means only in control runs, since members are often centred."""
    rng, year, found = np.random.default_rng(seed), 12 if monthly else 1, []
    for path in sorted([*folder.glob("control*.nc"), *folder.glob("ensemble*.nc")]):
        file, is_control = xr.load_dataset(path), path.name.startswith("control")
        if round(1 / np.diff(file.time).mean()) != year:
            continue
        source = file.attrs.get("publisher", path.stem).split(";")[0]
        for name, array in file.astype(float).items():
            regional = array.size >= 100 * file.sizes["time"] * file.sizes.get("member", 1)
            for statistic, n in (
                (s, n) for s in ("trend", "mean")[: 1 + is_control] for n in LENGTHS[monthly]
            ):
                w = weights(statistic, n, monthly)
                if is_control:
                    parts = list(
                        _of_runs(array.transpose("time", ...).values.reshape(len(file.time), -1), w, year)
                    )
                else:
                    ensembles = array.transpose(..., "time", "member").values
                    ensembles = rng.permutation(ensembles.reshape(-1, *ensembles.shape[-2:]))[: most // 10]
                    parts = list(_of_ensembles(ensembles, w, year, rng))
                if parts:
                    values, errors = (np.hstack([part[i] for part in parts]) for i in (0, 1))
                    ideal = np.hstack([np.full(len(part[1]), part[2]) for part in parts])
                    at = rng.permutation(len(errors))[:most]
                    label = f"{path.stem} {name}"
                    found.append(
                        Windows(
                            source, label, statistic, values[:, at], errors[at], ideal[at], monthly, regional
                        )
                    )
    return found


def scores(windows: Windows, half_widths: np.ndarray) -> tuple[float, float, float]:
    """Of 90% intervals: coverage, median width and mean interval score. Ideal ones have 0.9, 1 and 1."""
    error, half = np.abs(windows.errors) / windows.ideal, half_widths / windows.ideal
    ideal_score = 1.254  # on normal errors
    return (
        np.mean(error <= half),
        np.median(half),
        np.mean(half + 10 * np.maximum(error - half, 0)) / ideal_score,
    )


def table(scored: dict[Windows, tuple[float, float, float]]) -> str:
    """Coverage (width), in Markdown."""
    lengths = sorted({len(windows.values) for windows in scored})
    rows: dict[str, dict[int, str]] = {}
    for windows, (coverage, width, _) in scored.items():
        row = rows.setdefault(f"{windows.statistic}, {windows.name}", dict.fromkeys(lengths, ""))
        row[len(windows.values)] = f"{coverage:.2f} ({width:.2f})"
    lines = [["series", *map(str, lengths)], ["---"] * (1 + len(lengths))]
    lines += [[name, *row.values()] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def summary(scored: dict[Windows, tuple[float, float, float]]) -> str:
    coverage, width, score = np.array(
        [own for windows, own in scored.items() if windows.statistic == "trend"]
    ).T
    return (
        f"coverage {coverage.mean():.3f}, lowest {coverage.min():.2f}, "
        f"width {np.exp(np.log(width).mean()):.2f}, interval score {score.mean():.2f}"
    )
