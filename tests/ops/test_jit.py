"""The cache of the Numba kernels."""

import os
import runpy
import sys

import numba
import pytest

KERNEL_SOURCE = """
from patchguide.ops.kernels.jit import compile_kernel

@compile_kernel
def add_one(value):
    return value + 1
"""


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME applies only on Linux")
@pytest.mark.parametrize("has_user_cache", [True, False])
def test_kernel_in_read_only_package_uses_user_cache_if_any(has_user_cache, tmp_path, monkeypatch):
    (path := tmp_path / "kernel.py").write_text(KERNEL_SOURCE)
    # A file blocks a directory of its name even for root, which ignores permissions.
    (tmp_path / "__pycache__").touch()
    if not has_user_cache:
        (tmp_path / "cache").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", os.fspath(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for expected_hit_count in (0, int(has_user_cache)):
        kernel = runpy.run_path(os.fspath(path), run_name=__name__)["add_one"]
        assert kernel(2) == 3
        assert kernel.stats.cache_hits.total() == expected_hit_count
