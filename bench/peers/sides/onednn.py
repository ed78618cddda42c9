"""oneDNN's side: its matmul and convolution primitives, on weights reordered into the layout that they ask for."""

import ctypes as c
import weakref
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from .. import inputs
from ..interface import Array, Job, Places, Runner, Unavailable, Variants

# From dnnl_types.h and dnnl_common_types.h.
TYPES = {"f16": 1, "bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6, "s4": 11}
BITS = {"f16": 16, "bf16": 16, "f32": 32, "s8": 8, "s4": 4}
ANY_LAYOUT, INFERENCE, DIRECT = 1, 96, 1
SOURCE, DESTINATION, WEIGHTS, SCALES_OF, ZERO_POINTS_OF = 1, 17, 33, 4096, 8192
IMPLEMENTATION, WEIGHTS_LAYOUT = 8, 131
CPU, IN_ORDER, UNIMPLEMENTED, STRICT_MATH, ALLOCATE = 1, 1, 3, 0, -1


class Argument(c.Structure):
    _fields_ = [("role", c.c_int), ("memory", c.c_void_p)]


def check(status: Any, function: Any, arguments: Any) -> Any:
    if status == UNIMPLEMENTED:
        raise Unavailable("oneDNN has no such product for this CPU")
    if status:
        raise RuntimeError(f"{function.__name__} gave status {status}")
    return arguments


def sizes(*values: int) -> Any:
    return (c.c_int64 * 12)(*values)


class Library:
    def __init__(self, places: Places) -> None:
        self.calls = c.CDLL(str(places.peers / "onednn/lib/libdnnl.so.3"))
        self.calls.dnnl_primitive_desc_query_md.restype = c.c_void_p
        self.calls.dnnl_memory_desc_get_size.restype = c.c_size_t
        self.calls.dnnl_version.restype = c.POINTER(c.c_int)
        self.engine = self.create("engine", "", CPU, c.c_size_t(0))
        self.stream = self.create("stream", "", self.engine, IN_ORDER)

    def checked(self, name: str) -> Any:
        function = self.calls[f"dnnl_{name}"]
        function.errcheck = check
        return function

    def create(self, kind: str, maker: str, *arguments: Any) -> c.c_void_p:
        """The object is destroyed with its handle."""
        handle = c.c_void_p()
        self.checked(maker or f"{kind}_create")(c.byref(handle), *arguments)
        weakref.finalize(handle, self.calls[f"dnnl_{kind}_destroy"], c.c_void_p(handle.value))
        return handle

    def layout(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...] = ()) -> c.c_void_p:
        """Without strides, a primitive chooses."""
        how, order = ("strides", sizes(*strides)) if strides else ("tag", ANY_LAYOUT)
        return self.create(
            "memory_desc", f"memory_desc_create_with_{how}", len(shape), sizes(*shape), TYPES[dtype], order
        )

    def fingerprint(self, layout: c.c_void_p) -> bytes:
        self.checked("memory_desc_get_blob")(None, c.byref(size := c.c_size_t()), layout)
        self.checked("memory_desc_get_blob")(blob := c.create_string_buffer(size.value), c.byref(size), layout)
        return blob.raw

    def vector(self, values: Array) -> c.c_void_p:
        return self.memory(self.layout("f32" if values.dtype == np.float32 else "s32", values.shape, (1,)), values)

    def memory(self, layout: c.c_void_p, values: Array = None) -> c.c_void_p:
        handle: Any = self.create(
            "memory", "", layout, self.engine, c.c_void_p(ALLOCATE if values is None else values.ctypes.data)
        )
        handle.values = values  # which must last as long
        return handle

    def address(self, memory: c.c_void_p) -> c.c_void_p:
        self.checked("memory_get_data_handle")(memory, c.byref(address := c.c_void_p()))
        return address

    def reorder(self, source: c.c_void_p, destination: c.c_void_p, options: c.c_void_p | None = None) -> c.c_void_p:
        ends = source, self.engine, destination, self.engine
        return self.create(
            "primitive", "", self.create("primitive_desc", "reorder_primitive_desc_create", *ends, options)
        )

    def bind(self, primitive: c.c_void_p, memories: dict[int, c.c_void_p]) -> Any:
        """A function that runs the primitive, and keeps what it needs."""
        table: Any = (Argument * len(memories))(*(Argument(*each) for each in memories.items()))
        table.memories = memories
        return partial(self.checked("primitive_execute"), primitive, self.stream, len(memories), table)


load = cache(Library)


def version(places: Places) -> str:
    return ".".join(map(str, load(places).calls.dnnl_version()[:3]))


def elements(values: Array, dtype: str) -> Array:
    if dtype == "bf16":
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(np.float16 if dtype == "f16" else np.float32)


class Matmul:
    SCALED_AXIS = 1 << 1  # of the weights, as a mask

    def __init__(self, job: Job, x_type: str, weight_type: str) -> None:
        self.job, self.x_type, self.weight_type = job, x_type, weight_type
        self.w, self.data, self.dnnl = job.workload, inputs.make(job.workload), load(job.places)
        self.options = self.dnnl.create("primitive_attr", "")
        self.operands: dict[int, c.c_void_p] = {}

    def rows(self, dtype: str, width: int) -> c.c_void_p:
        return self.dnnl.layout(dtype, (self.w.tokens, width), (width, 1))

    def weights(self, as_stored: bool) -> c.c_void_p:
        return self.dnnl.layout(self.weight_type, (self.w.k, self.w.n), (1, self.w.k) if as_stored else ())

    def describe(self, *layouts: c.c_void_p | None) -> c.c_void_p:
        operands = self.dnnl.engine, *layouts, self.options
        return self.dnnl.create("primitive_desc", "matmul_primitive_desc_create", *operands)

    def scale_weights(self) -> None:
        group = self.w.group_size
        shape = (3, 2, sizes(group, 1)) if group else (self.SCALED_AXIS, 0, None)  # axes, and the groups along them
        self.dnnl.checked("primitive_attr_set_scales")(self.options, WEIGHTS, *shape, TYPES["f32"])
        self.operands[SCALES_OF | WEIGHTS] = self.dnnl.vector(self.data["weight"].scales.T.flatten())
        if self.x_type == "f32":
            self.dnnl.checked("primitive_attr_set_fpmath_mode_v2")(self.options, STRICT_MATH, 1)

    def quantize_activations(self) -> Any:
        """The rounding is timed. Finding its one scale is not, as if the model were calibrated."""
        dnnl, x, options = self.dnnl, self.data["x"], self.dnnl.create("primitive_attr", "")
        settings = [("scales", SCALES_OF, np.array([np.abs(x).max() / 127], np.float32))]
        if self.x_type == "u8":
            settings.append(("zero_points", ZERO_POINTS_OF, np.array([128], np.int32)))
        floats, codes = self.rows("f32", self.w.k), self.rows(self.x_type, self.w.k)
        self.operands[SOURCE] = dnnl.memory(codes)
        operands = {SOURCE: dnnl.memory(floats, x), DESTINATION: self.operands[SOURCE]}
        for name, role, value in settings:
            dnnl.checked(f"primitive_attr_set_{name}_mask")(options, DESTINATION, 0)
            dnnl.checked(f"primitive_attr_set_{name}_mask")(self.options, SOURCE, 0)
            operands[role | DESTINATION] = self.operands[role | SOURCE] = dnnl.vector(value)
        return dnnl.bind(dnnl.reorder(floats, codes, options), operands)

    def choose_kernel(self) -> c.c_void_p:
        x, out, name = self.rows(self.x_type, self.w.k), self.rows("f32", self.w.n), c.c_char_p()
        description = self.describe(x, self.weights(as_stored=False), None, out)
        self.dnnl.checked("primitive_desc_query")(description, IMPLEMENTATION, 0, c.byref(name))
        if (name.value or b"").startswith(b"ref"):
            raise Unavailable("oneDNN has only its reference code for this product on this CPU")
        return description

    def pack(self, wanted: c.c_void_p) -> list[c.c_void_p]:
        dnnl, matrix, plain = self.dnnl, self.data["weight"], self.weights(as_stored=True)
        if matrix.codes is None:
            values = elements(matrix.dense, self.weight_type)
        else:
            values = matrix.codes if self.weight_type == "s8" else matrix.nibbles() ^ 0x88
        first, *others = made = [dnnl.memory(wanted) for _ in range(self.job.copies)]
        dnnl.bind(dnnl.reorder(plain, wanted), {SOURCE: dnnl.memory(plain, values), DESTINATION: first})()
        for other in others:
            c.memmove(dnnl.address(other), dnnl.address(first), dnnl.calls.dnnl_memory_desc_get_size(wanted))
        return made


class Convolution(Matmul):
    """Over the tokens, with a window of one. On AVX2 only this has an integer kernel with packed weights."""

    SCALED_AXIS = 1 << 0

    def rows(self, dtype: str, width: int) -> c.c_void_p:
        return self.dnnl.layout(dtype, (1, width, self.w.tokens), (width * self.w.tokens, 1, width))

    def weights(self, as_stored: bool) -> c.c_void_p:
        return self.dnnl.layout(self.weight_type, (self.w.n, self.w.k, 1), (self.w.k, 1, 1) if as_stored else ())

    def describe(self, *layouts: c.c_void_p | None) -> c.c_void_p:
        stride_dilation_and_padding = sizes(1), sizes(0), sizes(0), sizes(0)
        operands = self.dnnl.engine, INFERENCE, DIRECT, *layouts, *stride_dilation_and_padding, self.options
        return self.dnnl.create("primitive_desc", "convolution_forward_primitive_desc_create", *operands)


def linear(job: Job, primitive: type[Matmul], x_type: str, weight_type: str) -> Runner:
    p = primitive(job, x_type, weight_type)
    w, dnnl = p.w, p.dnnl
    dnnl.calls.omp_set_num_threads(job.threads)
    if w.format != "dense":
        p.scale_weights()
    first_steps = [p.quantize_activations()] if x_type in ("s8", "u8") else []
    if not first_steps:
        p.operands[SOURCE] = dnnl.memory(p.rows(x_type, w.k), elements(p.data["x"], x_type))
    out = np.empty((w.tokens, w.n), np.float32)
    p.operands[DESTINATION] = dnnl.memory(p.rows("f32", w.n), out)
    description = p.choose_kernel()
    wanted = c.c_void_p(dnnl.calls.dnnl_primitive_desc_query_md(description, WEIGHTS_LAYOUT, 0))
    packed = job.keep((dnnl.fingerprint(wanted), job.copies), lambda: p.pack(wanted))
    product = dnnl.create("primitive", "", description)
    turns = cycle([dnnl.bind(product, p.operands | {WEIGHTS: weights}) for weights in packed])

    def run(count: int) -> None:
        for multiply in islice(turns, count):
            for step in (*first_steps, multiply):
                step()

    def result() -> dict[str, Array]:
        run(1)
        return {"out": out.copy()}

    return Runner(run, result, BITS[weight_type] + (0 if w.format == "dense" else 32 / (w.group_size or w.k)))


def variants(job: Job) -> Variants:
    """Each is named for the types of the activations and of the weights."""
    w = job.workload
    pairs = {
        "dense": [("f32", "f16"), ("f32", "bf16"), ("f32", "f32"), ("bf16", "bf16")],
        "int8": [("u8", "s8"), ("f32", "s8")],
        "int4": [("s8", "s4"), ("f32", "s4")],
    }[w.format]
    found = {f"{x} by {weights}": partial(linear, job, Matmul, x, weights) for x, weights in pairs}
    if w.format == "int8" and not w.group_size:
        found |= {f"{x} by s8, convolution": partial(linear, job, Convolution, x, "s8") for x in ("u8", "s8")}
    return found
