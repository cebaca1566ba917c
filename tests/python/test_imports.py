"""tbe and the packages beside it can be imported in any order."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

needs_torchrec = pytest.mark.skipif(not find_spec("torchrec"), reason="needs PyTorch and TorchRec")

LOOK_UP = """
import numpy, tbe
rows = numpy.array([[0, 1, 2, 15]], numpy.float32)
print(*tbe.quantize({"a": rows}, "int4").lookup([0, 0], offsets=[0, 2])[0])
"""


def in_a_new_process(program: str) -> str:
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()[-1]


def libstdcxx_after(statement: str) -> str:
    maps = "open('/proc/self/maps').read().split()"
    return in_a_new_process(f"{statement}\nprint(*{{w for w in {maps} if 'libstdc++' in w}})")


def test_it_loads_the_libstdcxx_that_python_itself_would() -> None:
    """A process has one libstdc++, so an older one from us would stop later imports."""
    own = libstdcxx_after("import ctypes; ctypes.CDLL('libstdc++.so.6')")
    assert "libstdc++" in own
    assert libstdcxx_after("import tbe") == own
    # The package may import NumPy before its extension, which would hide the extension's choice.
    native = find_spec("tbe._native")
    assert native
    assert libstdcxx_after(f"import ctypes; ctypes.CDLL({native.origin!r})") == own


@needs_torchrec
@pytest.mark.parametrize(
    "modules",
    [
        "tbe, numpy, torch, fbgemm_gpu, torchrec",
        "tbe.torch, torch, numpy",
        "tbe.torch.collections, torchrec",
        "numpy, tbe, torch",
        "torchrec, tbe.torch.collections",
    ],
)
def test_a_lookup_works_after_imports_in_this_order(modules: str) -> None:
    assert in_a_new_process(f"import {modules}\n{LOOK_UP}") == "0.0 2.0 4.0 30.0"
