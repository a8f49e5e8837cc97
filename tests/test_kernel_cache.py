"""Compiled code is reused, but never once its source has changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

MODULE = "from streampca.core.native import compiled\n{}\n@compiled()\ndef {}(x): return {}\n"


def write_inner(factor):
    Path("streampca/inner.py").write_text(MODULE.format("", "inner", f"{factor} * x"))


def call(*arguments):
    """In a new process. Return the results, and how many kernels came from disk."""
    code = "from streampca.outer import outer; "
    code += f"print(*map(outer, {arguments}), outer.stats.cache_hits.total())"
    environment = os.environ | {"NUMBA_CACHE_DIR": "kernels"}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split()


def test_a_change_to_an_inlined_kernel_is_noticed():
    shutil.copytree(ROOT / "streampca", "streampca", ignore=shutil.ignore_patterns("__pycache__"))
    imports = "from streampca.inner import inner"
    Path("streampca/outer.py").write_text(MODULE.format(imports, "outer", "inner(x) + 1"))
    write_inner(2)
    assert call(1, 0.25) == ["3", "1.5", "0"]
    assert call(0.25, 1) == ["1.5", "3", "2"]
    write_inner(30)
    assert call(1) == ["31", "0"]
    assert len(list(Path("kernels").rglob("outer.*"))) == 1
