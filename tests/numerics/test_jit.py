"""The kernel cache across upgrades, and kernels with the JIT off."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xband
from asv_bench.studies.calls import calls_with
from tests.support import field
from xband.numerics.jit import kernel

HEADER = "from xband.numerics.jit import kernel\n"
FILES = {
    "__init__": '"""A package of kernels."""',
    "constants": "STEP = 1",
    "inner": HEADER + "from toy.constants import STEP\n@kernel\ndef step(x): return x + STEP",
    "outer": HEADER + "from toy import inner\n@kernel\ndef twice(x): return 2 * inner.step(x)",
    "unrelated": HEADER + "@kernel\ndef other(x): return x",
}


def run_python(code, folder, **environment):
    paths = os.pathsep.join([str(folder), str(Path(xband.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": paths} | environment
    done = subprocess.run(
        [sys.executable, "-B", "-W", "error", "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_kernel_is_compiled_again_only_when_what_it_imports_changes(tmp_path):
    def install(**changes):
        for name, text in (FILES | changes).items():
            (tmp_path / "toy" / f"{name}.py").write_text(text + "\n")

    def value_and_cache_hits():
        code = "import toy.unrelated; from toy.outer import twice as f; print(f(1), len(f.stats.cache_hits))"
        return run_python(code, tmp_path, NUMBA_DISABLE_JIT="0")

    (tmp_path / "toy").mkdir()
    install()
    assert value_and_cache_hits() == ["4", "0"]
    for name in ("constants", "inner", "unrelated"):
        os.utime(tmp_path / "toy" / f"{name}.py", (0, 0))
    (tmp_path / "toy" / "unrelated.py").write_text(FILES["unrelated"] + " + 1\n")
    assert value_and_cache_hits() == ["4", "1"]
    install(constants="STEP = 2")
    assert value_and_cache_hits() == ["6", "0"]


def test_compiling_is_announced_once_and_only_when_it_happens(tmp_path):
    def lines(before=""):
        code = f"import sys; sys.stderr = sys.stdout; {before}import toy; toy.twice(1); toy.twice(1.0)"
        return run_python(code, tmp_path, NUMBA_DISABLE_JIT="0").count("compiling")

    (tmp_path / "toy.py").write_text(HEADER + "@kernel\ndef twice(x): return 2 * x\n")
    assert [lines(), lines()] == [1, 0]
    (tmp_path / "toy.py").write_text(HEADER + "@kernel\ndef twice(x): return x + x\n")
    assert lines("import logging; logging.getLogger('xband').setLevel('ERROR'); ") == 0


def new_arrays(n, like):
    return (
        np.zeros(n),
        np.zeros((2, n), np.bool_),
        np.zeros((n, 0, 2), dtype=like.dtype),
        np.full((n, 2, 3), np.inf),
        np.full(np.int32(n), 7),
        np.full(n, True),
        np.full(n, 3, np.uint8),
        np.empty((n, 3), np.float32)[:0],
    )


def test_kernels_make_the_arrays_that_numpy_does():
    compiled, like = kernel(new_arrays), np.ones(1, np.int16)
    for made, expected in zip(compiled(5, like), new_arrays(5, like), strict=True):
        np.testing.assert_array_equal(made, expected, strict=True)
    with pytest.raises((MemoryError, ValueError)):
        compiled(-1, like)


def extremes(a, b, n):
    return min(a, b), max(a, b), max(n, a, 2), min(n, -3)


def test_min_and_max_in_a_kernel_are_pythons():
    compiled = kernel(extremes)
    for args in [(1.5, -2.0, 4), (np.nan, 1.0, -7), (1.0, np.nan, 0), (np.inf, np.inf, 1)]:
        np.testing.assert_equal(compiled(*args), extremes(*args))


def every_call():
    data = field(24, (2, 1)) + 8
    data[5, 0] = float("nan")
    return {name: call(xband, data) for name, call in calls_with(60).items()}


def test_every_call_gives_the_same_numbers_with_the_jit_off(tmp_path):
    saved = tmp_path / "plain.pickle"
    code = f"import pathlib, pickle, {__name__} as t; pathlib.Path({str(saved)!r})"
    run_python(code + ".write_bytes(pickle.dumps(t.every_call()))", tmp_path, NUMBA_DISABLE_JIT="1")
    plain = pickle.loads(saved.read_bytes())
    for name, compiled in every_call().items():
        xr.testing.assert_allclose(plain[name], compiled, rtol=1e-5, atol=1e-5)
