"""Random streams keyed by seed, purpose, replicate and position, so that no split of the work matters."""

import hashlib
import secrets
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import scipy

from xband.protocols import Floats, Ints, Seed


def resolve_seed(seed: Seed) -> int:
    if seed is None:
        return secrets.randbits(128)
    if isinstance(seed, np.random.Generator):
        return int.from_bytes(seed.bytes(16), "little")
    if isinstance(seed, Integral | str) and str(seed).isdecimal():
        return int(seed)
    raise ValueError(
        f"seed={seed!r} is not a seed; give a non-negative int, a result's attrs['seed'], "
        "a numpy.random.Generator, or None."
    )


@dataclass(frozen=True)
class Stream:
    """Methods return one row per replicate and one column per position: a count of them, or an array."""

    seed: int
    purpose: str

    @property
    def key(self) -> np.uint64:
        digest = hashlib.blake2b(f"{self.seed}/{self.purpose}".encode(), digest_size=8).digest()
        return np.uint64(int.from_bytes(digest, "little"))

    def child(self, purpose: object) -> "Stream":
        return Stream(self.seed, f"{self.purpose}/{purpose}")

    def uniform(self, replicates: range, positions: int | Ints) -> Floats:
        from xband.numerics.counter_rng import fill_uniform

        return self._filled(fill_uniform, replicates, positions, np.float64)

    def normal(self, replicates: range, positions: int | Ints) -> Floats:
        uniform = self.uniform(replicates, positions)
        return scipy.special.ndtri(uniform, out=uniform)

    def signs(self, replicates: range, positions: int | Ints, dtype: Any = np.float64) -> Floats:
        from xband.numerics.counter_rng import fill_signs

        return self._filled(fill_signs, replicates, positions, dtype)

    def _filled(self, fill: Any, replicates: range, positions: int | Ints, dtype: Any) -> Floats:
        at = np.array(positions, np.int64) if isinstance(positions, np.ndarray) else np.arange(positions)
        out = np.empty((len(replicates), len(at)), dtype)
        fill(self.key, replicates.start, at, out)
        return out
