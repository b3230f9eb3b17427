"""The ways to multiply blocks of vectors, and which of them this processor can run."""

import os
from dataclasses import dataclass
from functools import cache

from llvmlite import binding

from faceaudit.errors import choose_from, refuse

SETTING = "FACEAUDIT_KERNEL"
FLOAT32 = "float32"  # NumPy's matrix product, which runs anywhere.
AVX512 = "avx512f", "avx512bw", "avx512dq", "avx512vl"


@dataclass(frozen=True)
class Int8Kernel:
    """Multiplies vectors of whole numbers from ``-levels`` to ``levels``.

    It works on one *tile* at a time: ``tile_entries`` entries by a *panel* of probes, as many as
    fill ``panel_registers`` registers at 32 bits each. A tile's sums all fit in the registers.
    """

    features: tuple[str, ...]  # The instruction sets that it needs, by LLVM's names.
    vnni: bool
    levels: int
    lanes: int  # Sums of 32 bits in a register.
    panel_registers: int
    tile_entries: int

    @property
    def panel_probes(self) -> int:
        return self.lanes * self.panel_registers


# Fastest first. Without VNNI, four products of a shifted entry and a probe are summed in 16 bits:
# 4 * (2 * 63) * 63 is under 2^15, so that sum can neither saturate nor overflow.
INT8_KERNELS = {
    "avx512-vnni": Int8Kernel((*AVX512, "avx512vnni"), True, 127, 16, 4, 6),
    "avx-vnni": Int8Kernel(("avx2", "fma", "avxvnni"), True, 127, 8, 2, 6),
    "avx512": Int8Kernel(AVX512, False, 63, 16, 4, 4),
    "avx2": Int8Kernel(("avx2", "fma"), False, 63, 8, 2, 4),
}


def available_kernels() -> list[str]:
    """The names of the kernels that this processor can run, fastest first."""
    features = _processor_features()
    names = [name for name, kernel in INT8_KERNELS.items() if features >= set(kernel.features)]
    return [*names, FLOAT32]


def choose_kernel(dimensions: int) -> Int8Kernel | None:
    """The fastest kernel, or the one that the environment names. None stands for float32."""
    available = available_kernels()
    name = os.environ.get(SETTING, "").strip().lower() or available[0]
    if name not in available:
        fault = "this processor cannot run" if name in INT8_KERNELS else "is not a kernel"
        raise refuse(f"{SETTING} is {name!r}, which {fault}.", choose_from(name, available))
    kernel = INT8_KERNELS.get(name)
    if kernel and dimensions * kernel.levels**2 >= 2**31:  # A product could overflow 32 bits.
        return None
    return kernel


@cache
def _processor_features() -> frozenset[str]:
    if not binding.get_process_triple().startswith("x86_64"):
        return frozenset()
    return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
