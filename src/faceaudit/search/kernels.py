"""The kernels that multiply blocks of vectors: choosing one, and writing its machine code.

An int8 kernel's code is written through LLVM when it is first needed. It computes this, a tile at a
time, so that no product ever leaves the registers:

    for each panel of probes, for each tile of entries:
        product = start[probe] + sum(entry's unsigned bytes * probe's signed bytes)
        bound = product * step[probe] * step[entry] + offset[entry]
                + slack[probe] * radius[entry] + radius[probe] * slack[entry]
        marks[entry, probe] = bound >= bar[probe]

``screen`` lays out the arrays and explains the bound. The blocking is that of Goto and van de
Geijn, Anatomy of High-Performance Matrix Multiplication (2008). The code is built for exactly the
kernel's instruction sets, whatever numba is set to, and is never stored.
"""

import ctypes
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

from llvmlite import binding, ir

from faceaudit.compute.compiled import call, loop, prefetch
from faceaudit.errors import choose_from, refuse

SETTING = "FACEAUDIT_KERNEL"
FLOAT32 = "float32"  # NumPy's matrix product, which runs anywhere.
AVX512 = "avx512f", "avx512bw", "avx512dq", "avx512vl"

QUAD = 4  # One instruction multiplies four bytes, and sums them, in each 32-bit lane.
DIMENSIONS_PER_STEP = 2 * QUAD

Value = Any  # A value in the code being written.
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32 = ir.FloatType()

# The instructions that multiply neighbours and add the two products, by the lanes in a register.
_PAIR_SUMS = {
    8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
}

ARRAYS = "probes", "starts", "probe_terms", "bars", "entries", "entry_terms", "marks"
SIZES = "probe_count", "entry_count", "dimensions"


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
    """This processor's instruction sets, by LLVM's names. Only x86-64 has int8 kernels."""
    if not binding.get_process_triple().startswith("x86_64"):
        return frozenset()
    return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)


@cache
def machine_code(kernel: Int8Kernel) -> Callable[..., None]:
    """A function of the addresses of ``ARRAYS``, then the padded ``SIZES``. It frees the GIL."""
    # Imported here, since numba does not promise to keep it. LLVM's state is shared with numba,
    # which may be compiling on another thread.
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        return _build(kernel)


def _build(kernel: Int8Kernel) -> Callable[..., None]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        features=",".join(f"+{name}" for name in kernel.features), opt=3, jit=True
    )
    module = binding.parse_assembly(str(_Writer(kernel).write()))
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # Moves the sums from memory to registers.
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    types = [ctypes.c_void_p] * len(ARRAYS) + [ctypes.c_int64] * len(SIZES)
    function = ctypes.CFUNCTYPE(None, *types)(engine.get_function_address("mark"))
    vars(function)["engine"] = engine  # The code lasts only as long as its engine.
    return function


class _Writer:
    """Python's loops here are unrolled in the code; ``loop`` writes a real loop."""

    def __init__(self, kernel: Int8Kernel) -> None:
        self.kernel = kernel
        self.module = ir.Module()
        self.module.triple = binding.get_process_triple()
        types = [ir.PointerType()] * len(ARRAYS) + [I64] * len(SIZES)
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), types), "mark")
        self.given = dict(zip(ARRAYS + SIZES, function.args, strict=True))
        self.code = ir.IRBuilder(function.append_basic_block())
        self.integers = ir.VectorType(I32, kernel.lanes)
        self.floats = ir.VectorType(F32, kernel.lanes)
        self.rows, self.registers = range(kernel.tile_entries), range(kernel.panel_registers)
        self.sums = {
            place: self.code.alloca(self.integers) for place in product(self.rows, self.registers)
        }

    def write(self) -> ir.Module:
        with (
            self.loop("probe_count", self.kernel.panel_probes) as probe,
            self.loop("entry_count", self.kernel.tile_entries) as entry,
        ):
            for (_, register), total in self.sums.items():
                first = self.code.add(probe, I64(register * self.kernel.lanes))
                self.code.store(self.load("starts", I32, first, self.integers), total)
            with self.loop("dimensions", DIMENSIONS_PER_STEP) as dimension:
                self.multiply(probe, entry, dimension)
            self.mark(probe, entry)
        self.code.ret_void()
        return self.module

    def multiply(self, probe: Value, entry: Value, dimension: Value) -> None:
        """Add two quads of dimensions to each of the tile's sums."""
        code, kernel, width = self.code, self.kernel, self.given["dimensions"]
        panel = code.add(code.mul(probe, width), code.mul(dimension, I64(kernel.panel_probes)))

        def probes(register: int, quad: int) -> Value:
            ahead = QUAD * (quad * kernel.panel_probes + register * kernel.lanes)
            return self.load("probes", I8, code.add(panel, I64(ahead)), self.integers)

        def entries(row: int, quad: int) -> Value:
            start = code.add(code.mul(code.add(entry, I64(row)), width), dimension)
            return self.spread(self.load("entries", I8, code.add(start, I64(QUAD * quad)), I32))

        next_tile = code.mul(code.add(entry, I64(kernel.tile_entries)), width)
        soon = code.add(next_tile, code.mul(dimension, I64(kernel.tile_entries)))
        prefetch(code, self.address("entries", I8, soon))

        if kernel.vnni:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * kernel.lanes}"
            for quad, ((row, register), total) in product((0, 1), self.sums.items()):
                operands = code.load(total), entries(row, quad), probes(register, quad)
                code.store(call(code, name, self.integers, *operands), total)
            return
        octets, shorts = ir.VectorType(I8, 4 * kernel.lanes), ir.VectorType(I16, 2 * kernel.lanes)
        of_bytes, of_shorts = _PAIR_SUMS[kernel.lanes]
        for (row, register), total in self.sums.items():
            pairs = [
                call(
                    code,
                    of_bytes,
                    shorts,
                    code.bitcast(entries(row, quad), octets),
                    code.bitcast(probes(register, quad), octets),
                )
                for quad in (0, 1)
            ]
            wide = call(code, of_shorts, self.integers, code.add(*pairs), shorts(1))
            code.store(code.add(code.load(total), wide), total)

    def mark(self, probe: Value, entry: Value) -> None:
        """Store one bit for each of the tile's pairs: whether its bound reaches the bar."""
        code, lanes = self.code, self.kernel.lanes

        def term(side: str, number: int, index: Value, kind: ir.Type) -> Value:
            start = code.mul(self.given[f"{side}_count"], I64(number))
            return self.load(f"{side}_terms", F32, code.add(start, index), kind)

        for row in self.rows:
            j = code.add(entry, I64(row))
            its_step, its_radius, its_slack, offset = (
                self.spread(term("entry", n, j, F32)) for n in range(4)
            )
            for register in self.registers:
                i = code.add(probe, I64(register * lanes))
                step, radius, slack = (term("probe", n, i, self.floats) for n in range(3))
                scaled = code.fmul(
                    code.sitofp(code.load(self.sums[row, register]), self.floats), step
                )
                bound = offset
                for a, b in (slack, its_radius), (radius, its_slack), (scaled, its_step):
                    bound = call(code, f"llvm.fma.v{lanes}f32", self.floats, a, b, bound)
                reaches = code.fcmp_ordered(">=", bound, self.load("bars", F32, i, self.floats))
                row_start = code.mul(j, code.lshr(self.given["probe_count"], I64(3)))
                address = self.address("marks", I8, code.add(row_start, code.lshr(i, I64(3))))
                code.store(code.bitcast(reaches, ir.IntType(lanes)), address, align=1)

    def loop(self, size: str, step: int) -> Any:
        return loop(self.code, self.given[size], step)

    def address(self, array: str, item: ir.Type, index: Value) -> Value:
        return self.code.gep(self.given[array], [index], source_etype=item)

    def load(self, array: str, item: ir.Type, index: Value, kind: ir.Type) -> Value:
        """A ``kind`` that starts at ``index`` in an array of ``item``."""
        return self.code.load(self.address(array, item, index), typ=kind, align=1)

    def spread(self, value: Value) -> Value:
        """``value`` in every lane."""
        blank = ir.VectorType(value.type, self.kernel.lanes)(ir.Undefined)
        first = self.code.insert_element(blank, value, I32(0))
        return self.code.shuffle_vector(first, blank, self.integers(None))
