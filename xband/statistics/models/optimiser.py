"""Levenberg-Marquardt within bounds, for many fits at once.

Each fit has its own damping and stops on its own, so its result does not depend on the rest of its batch.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from xband.protocols import Bools, Floats, Ints, Outcome
from xband.statistics.models.curve import Curve, extremes
from xband.statistics.models.losses import Local, Sample, Squares

# A fit ends when its next step promises less than this share of the loss: 1e-4 standard errors, for 50 rows.
GAIN_TOLERANCE = 1e-10
# A step that fails although it promises less than this has met the rounding error of the loss.
ROUNDING_GAIN = 1e-7
STEP_TOLERANCE = 1e-11
NUDGE = 2.0**-24
# A function that does not broadcast often hides an adaptive solver, whose noise needs a longer difference.
COARSE_NUDGE = 2.0**-19
COLD, WARM = 3e-3, 1e-7  # the first damping, from a guess and from a fit to similar data


class Solution(NamedTuple):
    parameters: Floats  # (m, p)
    noise: Floats  # (m, fitted noise parameters)
    loss: Floats  # (m,); infinite where the fit failed
    outcomes: Ints  # (m,)


class Stencil(NamedTuple):
    """The model at m points and beside them."""

    curves: Floats  # (1 + p, m, series x n)
    nudges: Floats  # (m, p)
    raised: Bools  # (m,)

    def take(self, rows: Ints) -> "Stencil":
        return Stencil(self.curves.take(rows, axis=1), self.nudges[rows], self.raised[rows])


@dataclass(frozen=True, eq=False)
class Optimiser:
    curve: Curve
    loss: Squares
    lower: Floats
    upper: Floats
    max_iterations: int

    def stencil(self, points: Floats, known: Floats, sizes: Floats) -> Stencil:
        """One call of the function. ``sizes`` stand in for parameters that are close to zero."""
        m, p = points.shape
        nudges = (NUDGE if self.curve.batched else COARSE_NUDGE) * np.maximum(np.abs(points), sizes)
        nudges = np.minimum(nudges, (self.upper - self.lower) / 2)
        moved = np.where(points + nudges > self.upper, points - nudges, points + nudges)
        rows = np.empty((1 + p, m, p + known.shape[1]))
        rows[..., :p], rows[..., p:] = points, known
        rows[np.arange(1, p + 1), :, np.arange(p)] = moved.T
        curves, raised = self.curve(rows.reshape((1 + p) * m, -1))
        return Stencil(
            curves.reshape(1 + p, m, -1), moved - points, np.asarray(raised.reshape(1 + p, m).any(axis=0))
        )

    def solve(self, sample: Sample, start: Floats, sizes: Floats, first: Stencil | None = None) -> Solution:
        """Fit from (m, p) starts. ``first`` is the stencil there, when they are fits to similar data."""
        if not self.curve.batched and type(self.loss) is Squares:
            return self._one_by_one(sample, start, sizes)
        visited = [np.empty((0, len(self.curve.names)))]
        solution = self._together(sample, start, sizes, first, visited)
        if self.curve.holds_for(np.concatenate(visited)):
            return solution
        return replace(self, curve=replace(self.curve, batched=False)).solve(sample, start, sizes)

    def _together(
        self, sample: Sample, start: Floats, sizes: Floats, first: Stencil | None, visited: list[Floats]
    ) -> Solution:
        """Adds to ``visited`` the most extreme points at which the function was called."""
        m, p = start.shape
        stencil = self.stencil(start, sample.known, sizes) if first is None else first
        local = self.loss.local(sample, stencil.curves, stencil.nudges)
        result = _unsolved(m, p, local["noise"].shape[1])
        result.outcomes[stencil.raised] = Outcome.MODEL_RAISED
        few = np.count_nonzero(sample.weights, axis=1) < p
        result.outcomes[few] = Outcome.TOO_FEW_VALUES
        state = {
            "row": np.arange(m),
            "point": start.copy(),
            "size": sizes,
            "damping": np.full(m, COLD if first is None else WARM),
            "growth": np.full(m, 2.0),
            "releases": np.full(m, 2),  # how often the damping may yet be dropped to test for a minimum
            "metric": _metric(local["effect"], start, sizes) if first is None else local["effect"].copy(),
            "obstacle": np.zeros(m, np.int8),  # why the last step that failed did so
        }
        usable = np.isfinite(local["loss"]) & ~few
        if not usable.all():
            sample, state, local = sample[usable], _kept(state, usable), _kept(local, usable)
        if len(sample):
            visited.append(extremes(np.concatenate([state["point"], sample.known], axis=1)))
        for iteration in range(self.max_iterations + 1):
            if not len(sample):
                break
            point = state["point"]
            step, gain = self._propose(state, local)
            small = np.abs(gain) <= GAIN_TOLERANCE * local["scale"]
            still = (np.abs(step) <= STEP_TOLERANCE * np.abs(point)).all(axis=1)
            done = small | still | (iteration == self.max_iterations)
            if done.any():
                arrived = self._arrived(_kept(state, done), _kept(local, done), (small | still)[done])
                rows = state["row"][done]
                # The last step is too short to need checking, and gains a digit or two.
                last = np.where(((arrived == Outcome.CONVERGED) & small[done])[:, None], step[done], 0.0)
                result.parameters[rows] = np.clip(point[done] + last, self.lower, self.upper)
                result.noise[rows], result.loss[rows] = local["noise"][done], local["loss"][done]
                result.outcomes[rows] = arrived
                if done.all():
                    break
                sample, state, local = sample[~done], _kept(state, ~done), _kept(local, ~done)
                step, gain = step[~done], gain[~done]
            trial = np.clip(state["point"] + step, self.lower, self.upper)
            visited.append(extremes(np.concatenate([trial, sample.known], axis=1)))
            local = self._try(sample, state, local, trial, gain)
        failed = result.outcomes > Outcome.NOT_CONVERGED
        result.parameters[failed], result.noise[failed], result.loss[failed] = np.nan, np.nan, np.inf
        return result

    def _propose(self, state: Local, local: Local) -> tuple[Floats, Floats]:
        """A step that only damping makes small is no sign of a minimum, so it is proposed again without."""
        room = self.lower - state["point"], self.upper - state["point"]
        step, gain = self.loss.propose(local, state["damping"], state["metric"], *room)
        damped = (state["damping"][:, None] * state["metric"] > WARM * local["effect"]).any(axis=1)
        again = damped & (state["growth"] == 2) & (gain <= ROUNDING_GAIN * local["scale"])
        again &= state["releases"] > 0
        if again.any():
            state["releases"] -= again
            state["damping"][again], state["metric"][again] = WARM / 10, local["effect"][again]
            step[again], gain[again] = self.loss.propose(
                _kept(local, again),
                state["damping"][again],
                state["metric"][again],
                *(end[again] for end in room),
            )
        return step, gain

    def _try(self, sample: Sample, state: Local, local: Local, trial: Floats, gain: Floats) -> Local:
        """Take the steps that lower the loss, and adjust the damping by Nielsen's rule."""
        stencil = self.stencil(
            trial, sample.known, np.fmin(state["size"], np.where(local["reach"] > 0, local["reach"], np.nan))
        )
        tried = self.loss.local(sample, stencil.curves, stencil.nudges)
        fall, finite = local["loss"] - tried["loss"], np.isfinite(tried["loss"])
        # A leap to where a parameter has lost its effect lands on a plateau, from which there is no return.
        stranded = (tried["effect"] < 1e-5 * local["effect"]).any(axis=1) & (tried["loss"] != 0)
        better = finite & (fall > 0) & (gain > 0) & ~stranded
        eased = np.maximum(0.1, 1 - (2 * np.minimum(fall / gain, 1) - 1) ** 3)
        raised = np.maximum(state["damping"], COLD / 10) * state["growth"]
        state["damping"] = np.where(better, state["damping"] * eased, raised)
        state["growth"] = np.where(better, 2.0, 2 * state["growth"])
        state["metric"] = np.where(
            better[:, None], np.maximum(state["metric"] / 2, tried["effect"]), state["metric"]
        )
        state["point"] = np.where(better[:, None], trial, state["point"])
        obstacle = np.where(stencil.raised, int(Outcome.MODEL_RAISED), ~finite * int(Outcome.NOT_FINITE))
        state["obstacle"] = np.where(better, state["obstacle"], obstacle)
        if not better.all():
            for name, values in tried.items():
                values[~better] = local[name][~better]
        return tried

    def _arrived(self, state: Local, local: Local, stopped: Bools) -> Ints:
        """Tell a minimum from a flat spot, the iteration limit, and an edge where the model breaks down."""
        outcomes = np.where(
            stopped & (local["effect"] > 0).all(axis=1), Outcome.CONVERGED, Outcome.NOT_CONVERGED
        )
        blocked = stopped & (state["obstacle"] > 0) & (state["damping"] > 1)
        if blocked.any():
            room = self.lower - state["point"], self.upper - state["point"]
            promise = self.loss.propose(local, np.full(len(blocked), COLD), state["metric"], *room)[1]
            outcomes = np.where(
                blocked & (promise > ROUNDING_GAIN * local["scale"]), state["obstacle"], outcomes
            )
        return outcomes

    def _one_by_one(self, sample: Sample, start: Floats, sizes: Floats) -> Solution:
        result = _unsolved(len(start), start.shape[1], 0)
        for i in range(len(start)):
            result.outcomes[i], found = self._with_scipy(sample[i : i + 1], start[i], sizes[i])
            if found is not None:
                result.parameters[i], result.loss[i] = found
        return result

    def _with_scipy(
        self, one: Sample, start: Floats, sizes: Floats
    ) -> tuple[Outcome, tuple[Floats, float] | None]:
        used = one.weights[0] > 0
        if used.sum() < len(start):
            return Outcome.TOO_FEW_VALUES, None
        y, root = one.y[0, used], np.sqrt(one.weights[0, used])
        # SciPy's tolerances are absolute in part, so it is given numbers near one.
        unit = np.linalg.norm(root * y) or 1.0
        failure = Outcome.NOT_FINITE

        def misfit(scaled: Floats) -> Floats:
            nonlocal failure
            curve, raised = self.curve(np.concatenate([scaled * sizes, one.known[0]])[None])
            failure = Outcome.MODEL_RAISED if raised[0] else failure
            return root * (curve[0, used] - y) / unit

        def slopes(scaled: Floats) -> Floats:
            nonlocal failure
            curves, nudges, raised = self.stencil((scaled * sizes)[None], one.known, sizes[None] / 100)
            failure = Outcome.MODEL_RAISED if raised[0] else failure
            return (root * (curves[1:, 0] - curves[0])[:, used]).T / nudges * sizes / unit

        try:
            found = scipy.optimize.least_squares(
                misfit,
                start / sizes,
                slopes,
                (self.lower / sizes, self.upper / sizes),
                ftol=1e-12,
                xtol=1e-10,
                gtol=1e-15,
                max_nfev=self.max_iterations + 1,
            )
        except (ValueError, np.linalg.LinAlgError):
            return failure, None
        converged = found.status > 0 and found.jac.any(axis=0).all()
        point = np.clip(found.x * sizes, self.lower, self.upper)
        return Outcome.CONVERGED if converged else Outcome.NOT_CONVERGED, (point, found.cost * unit**2)


def _metric(effect: Floats, start: Floats, sizes: Floats) -> Floats:
    """What damping charges for a step. A parameter with little effect at a guess must not run away."""
    squares = np.maximum(np.abs(start), sizes) ** 2
    return np.maximum(effect, (effect * squares).max(axis=1, keepdims=True) / squares)


def _unsolved(m: int, p: int, q: int) -> Solution:
    outcomes = np.full(m, Outcome.NOT_FINITE, np.int8)
    return Solution(np.full((m, p), np.nan), np.full((m, q), np.nan), np.full(m, np.inf), outcomes)


def _kept(arrays: Local, rows: Bools) -> Local:
    return {name: values[rows] for name, values in arrays.items()}


def lower_of(first: Solution, second: Solution) -> Solution:
    """Fit by fit, the solution with the lower loss; the first, unless the second is clearly lower."""
    better = second.loss < first.loss - 1e-9 * np.abs(second.loss)
    return Solution(*(np.where(better, b.T, a.T).T for a, b in zip(first, second, strict=True)))
