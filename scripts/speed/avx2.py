"""Holding a CPU that has AVX-512 to AVX2, which is what most users have. The peers inherit the settings.

The caches and the clock stay those of the CPU. soxr and SciPy's FFT use no AVX-512, and ONNX Runtime cannot be held.
"""

import os
import sys

TAG = "@avx2"
"""Ends the name of a case in the results."""
CASES = "generate.esc10-sed", "detect.short-wav", "detect.long-flac", "startup.demo"
_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "x86-64-v3",
    "NUMBA_CPU_FEATURES": "",  # else Numba adds the host's
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    # NumPy 2.4's names, and then those of earlier versions.
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL",
}


def is_held() -> bool:
    return _ENVIRONMENT.items() <= os.environ.items()


def hold() -> None:
    """Start this program again, since the libraries read the settings as they load."""
    if not is_held():
        os.execve(sys.executable, sys.orig_argv, os.environ | _ENVIRONMENT)
