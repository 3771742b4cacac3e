"""Reading a result that comes back in as an argument."""

from collections.abc import Hashable
from typing import Any

import xarray as xr


def check_result(result: Any, caller: str, *names: str) -> None:
    wanted = f"{caller} needs a result with the variables {', '.join(names)}, such as bands() returns"
    if not isinstance(result, xr.Dataset):
        raise TypeError(f"{wanted}, not a {type(result).__name__}. Pass the whole Dataset.")
    if missing := [name for name in names if name not in result]:
        way_out = " Make a band from the draws first, with interval()." if "draws" in result else ""
        raise ValueError(f"{wanted}; this one lacks {', '.join(missing)}.{way_out}")


def joint_dims(result: xr.Dataset) -> list[Hashable]:
    """The dimensions along which a result's band holds jointly."""
    over = f" {result.attrs.get('over', '')} "
    return [dim for dim in result["estimate"].dims if f" {dim} " in over]
