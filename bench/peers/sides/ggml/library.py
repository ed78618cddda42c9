"""ggml's C interface, through ctypes. Shapes are in NumPy's order here, and in the opposite one inside ggml."""

import ctypes as c
import mmap
import weakref
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...interface import Array

F32, F16, Q4_0, Q8_0, Q4_K, I32, BF16 = 0, 1, 2, 8, 12, 26, 30
ELEMENTS = {F32: np.float32, F16: np.float16, I32: np.int32, BF16: np.uint16}
MOST_NODES = 512  # of one call of an operator, leaves included


class TensorFields(c.Structure):
    _fields_ = [
        ("type", c.c_int),
        ("buffer", c.c_void_p),
        ("ne", c.c_int64 * 4),
        ("nb", c.c_size_t * 4),
        ("operation", c.c_int32 * 18),
        ("sources", c.c_void_p * 11),
        ("view_offset", c.c_size_t),
        ("data", c.c_void_p),
    ]


class ContextOptions(c.Structure):
    _fields_ = [("size", c.c_size_t), ("memory", c.c_void_p), ("no_alloc", c.c_bool)]


Tensor = Any  # a pointer to TensorFields
Outputs = Mapping[str, Tensor]
CODES: dict[str, Any] = {
    "t": c.POINTER(TensorFields),
    "p": c.c_void_p,
    "i": c.c_int,
    "l": c.c_int64,
    "z": c.c_size_t,
    "f": c.c_float,
    "b": c.c_bool,
    "s": c.c_char_p,
    "o": ContextOptions,
    "-": None,
}
# The result's code, then the arguments'. All that take a context and give a tensor are also Context's methods.
PROTOTYPES = {
    "po": "init",
    "-p": "free gallocr_free backend_free backend_buffer_free",
    "s": "version",
    "p": "backend_cpu_init backend_cpu_reg backend_cpu_buffer_type",
    "i": "cpu_has_avx512_bf16",
    "z": "tensor_overhead",
    "zzb": "graph_overhead_custom",
    "pp": "gallocr_new backend_get_device",
    "ppp": "backend_alloc_ctx_tensors_from_buft",
    "pps": "backend_reg_get_proc_address",
    "ppzb": "new_graph_custom",
    "bpp": "gallocr_alloc_graph",
    "bpt": "backend_dev_supports_op",
    "ipp": "backend_graph_compute",
    "-pi": "backend_cpu_set_n_threads",
    "-pt": "build_forward_expand",
    "-t": "set_output",
    "zt": "nbytes",
    "-tpzz": "backend_tensor_set",
    "tpiip": "new_tensor",
    "tpt": "soft_max sigmoid sum_rows swiglu",
    "tptt": "add mul div mul_mat get_rows",
    "tpttt": "mul_mat_id set_rows",
    "tptf": "rms_norm scale fill",
    "tpti": "top_k argsort_top_k",
    "tptti": "concat",
    "tptiiii": "permute",
    "tptllll": "reshape_4d",
    "tptllllzzzz": "view_4d",
    "tpttff": "soft_max_ext",
    "tpttttfff": "flash_attn_ext",
    "tptttiiiffffff": "rope_ext rope_ext_inplace",
}


@cache
def load(peers: Path) -> Any:
    library = c.CDLL(str(peers / "ggml/build/bin/libggml-cpu.so"))
    for codes, names in PROTOTYPES.items():
        for name in names.split():
            function = library[f"ggml_{name}"]
            function.restype, *function.argtypes = (CODES[code] for code in codes)
            setattr(library, name, function)
    return library


def elements(values: Array, kind: int) -> Array:
    if kind == BF16:  # exact, for the inputs that are given this type
        return (np.ascontiguousarray(values).view(np.uint32) >> 16).astype(np.uint16)
    return np.ascontiguousarray(values, ELEMENTS[kind])


def read(tensor: Tensor) -> Array:
    """A copy, with four axes."""
    fields = tensor.contents
    shape, strides = fields.ne[::-1], fields.nb[::-1]
    element = np.dtype(ELEMENTS[fields.type])
    extent = element.itemsize + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    values = np.ndarray(shape, element, (c.c_char * extent).from_address(fields.data), strides=strides).copy()
    if fields.type == BF16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values if fields.type == I32 else values.astype(np.float32)


def owned(owner: object, handle: int | None, free: Callable[[int], None]) -> int:
    if not handle:
        raise MemoryError("ggml is out of memory")
    weakref.finalize(owner, free, handle)
    return handle


class Context:
    """Describes tensors and graphs. `context.add(a, b)` is ggml_add(context, a, b)."""

    def __init__(self, library: Any, nodes: int) -> None:
        self.library, self.nodes = library, nodes
        size = nodes * library.tensor_overhead() + library.graph_overhead_custom(nodes, False)
        self.handle = owned(self, library.init(ContextOptions(size, None, True)), library.free)

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        return lambda *arguments: getattr(self.library, name)(self.handle, *arguments)

    def reshape(self, tensor: Tensor, *shape: int) -> Tensor:
        return self.reshape_4d(tensor, *(*shape[::-1], 1, 1, 1)[:4])

    def cut(self, tensor: Tensor, axis: int, first: int, count: int) -> Tensor:
        """A view. The axis is counted from the end, so -1 is the contiguous one."""
        sizes, strides = tensor.contents.ne[:], tensor.contents.nb[:]
        sizes[~axis] = count
        return self.view_4d(tensor, *sizes, *strides[1:], first * strides[~axis])


class Stored:
    """A tensor with memory of its own, which lasts as long as this object."""

    def __init__(self, library: Any, kind: int, shape: tuple[int, ...], data: Array, packing: int = 0) -> None:
        self.context = Context(library, 2)
        self.tensor = self.context.new_tensor(kind, len(shape), (c.c_int64 * len(shape))(*shape[::-1]))
        memory = self.context.backend_alloc_ctx_tensors_from_buft(packing or library.backend_cpu_buffer_type())
        owned(self, memory, library.backend_buffer_free)
        ask_for_huge_pages(self.tensor.contents.data, data.nbytes)
        if data.nbytes != library.nbytes(self.tensor):
            raise ValueError(f"{data.nbytes} bytes do not fill a tensor of type {kind} and shape {shape}")
        library.backend_tensor_set(self.tensor, data.ctypes.data, 0, data.nbytes)


def ask_for_huge_pages(address: int, size: int) -> None:
    start = address - address % mmap.PAGESIZE
    c.CDLL(None).madvise(c.c_void_p(start), c.c_size_t(size), mmap.MADV_HUGEPAGE)


class Backend:
    def __init__(self, library: Any, threads: int = 1) -> None:
        self.library = library
        self.handle = owned(self, library.backend_cpu_init(), library.backend_free)
        library.backend_cpu_set_n_threads(self.handle, threads)

    def packing_for(self, kind: int, stacked: bool) -> int:
        """The buffer type that repacks such weights on this CPU, chosen as llama.cpp chooses; 0 if there is none."""
        library = self.library
        device = library.backend_get_device(self.handle)
        address = library.backend_reg_get_proc_address(library.backend_cpu_reg(), b"ggml_backend_dev_get_extra_bufts")
        packings = c.CFUNCTYPE(c.POINTER(c.c_void_p), c.c_void_p)(address)(device)
        index = 0
        while packing := packings[index]:
            context = Context(library, 8)
            weight = context.new_tensor(kind, 3, (c.c_int64 * 3)(256, 64, 2 if stacked else 1))
            owned(context, context.backend_alloc_ctx_tensors_from_buft(packing), library.backend_buffer_free)
            x, ids = (context.new_tensor(of, 1, (c.c_int64 * 1)(size)) for of, size in [(F32, 256), (I32, 1)])
            product = context.mul_mat_id(weight, x, ids) if stacked else context.mul_mat(weight, x)
            if library.backend_dev_supports_op(device, product):
                return int(packing)
            index += 1
        return 0


class Allocator:
    """Memory for the results of a graph's nodes. Graphs of one form may share it."""

    def __init__(self, library: Any) -> None:
        self.handle = owned(self, library.gallocr_new(library.backend_cpu_buffer_type()), library.gallocr_free)


Call = Callable[[Context], Outputs]


class Graph:
    """Runs each of `calls` in turn. A call adds its nodes to a context, and names its outputs."""

    def __init__(self, backend: Backend, allocator: Allocator, calls: list[Call]) -> None:
        library = backend.library
        self.backend, self.allocator = backend, allocator
        self.context = Context(library, MOST_NODES * len(calls))
        self.handle = self.context.new_graph_custom(self.context.nodes, False)
        for call in calls:
            self.outputs = call(self.context)
            for output in self.outputs.values():
                library.set_output(output)
                library.build_forward_expand(self.handle, output)
        if not library.gallocr_alloc_graph(allocator.handle, self.handle):
            raise MemoryError("ggml is out of memory")

    def compute(self) -> None:
        if status := self.backend.library.backend_graph_compute(self.backend.handle, self.handle):
            raise RuntimeError(f"ggml_backend_graph_compute gave {status}")
