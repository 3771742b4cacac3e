"""The attributes that say how a result was made."""

from typing import Any

import numpy as np

from xband._version import __version__


def provenance(**facts: Any) -> dict[str, str | int | float]:
    """The facts that apply, as types that every file format can hold."""
    return {key: _storable(key, value) for key, value in facts.items() if value is not None} | {
        "xband_version": __version__
    }


def _storable(key: str, value: Any) -> str | int | float:
    if isinstance(value, tuple | list):
        return " ".join(map(str, value))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, int | np.integer) and key != "seed":
        return int(value) if abs(int(value)) < 2**31 else float(value)
    return float(value) if isinstance(value, float | np.floating) else str(value)
