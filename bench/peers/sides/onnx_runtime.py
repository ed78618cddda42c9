"""ONNX Runtime's side: small graphs on its CPU provider, which packs constant weights as it loads them."""

import time
from collections.abc import Callable
from functools import partial
from itertools import chain, cycle, islice
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, helper, numpy_helper

from .. import inputs
from ..interface import Array, Job, Places, Runner, Variants, Workload

CONTRIBUTED = "com.microsoft"
FLOATS, EIGHT_BITS = 1, 4  # MatMulNBits's accuracy levels: what it makes of the activations
WIDEST_BLOCK = 256
MOST_ROTATING_ROWS = 64
Node = tuple[str, list[Array], dict[str, Any]]  # an operator, the constants that follow x, and its attributes


def version(places: Places) -> str:
    return str(onnxruntime.__version__)


def described(name: str, dtype: Any) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)


def open_session(threads: int, graph: Any) -> Any:
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIBUTED, 1)]
    model: ModelProto = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Long enough to stay awake between calls, and too short to disturb the next variant, which has its own threads.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "500")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def bind(session: Any, sources: dict[str, Array], targets: dict[str, Array]) -> Callable[[], None]:
    binding = session.io_binding()
    for add, arrays in [(binding.bind_input, sources), (binding.bind_output, targets)]:
        for name, array in arrays.items():
            add(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    binding.arrays = sources, targets  # which must last as long
    return partial(session.run_with_iobinding, binding)


def float_product(w: Workload, matrix: inputs.Matrix) -> Node:
    return "MatMul", [np.ascontiguousarray(matrix.dense.T)], {}


def integer_product(unsigned: bool, w: Workload, matrix: inputs.Matrix) -> Node:
    """Without VNNI its kernel for signed weights can saturate, and that for unsigned ones cannot."""
    codes = np.ascontiguousarray((matrix.codes.view(np.uint8) ^ 128 if unsigned else matrix.codes).T)
    return "DynamicQuantizeMatMul", [codes, matrix.scales.ravel(), np.array(128 * unsigned, codes.dtype)], {}


def block_product(level: int, w: Workload, matrix: inputs.Matrix) -> Node:
    bits, size = 4 if w.format == "int4" else 8, w.group_size or WIDEST_BLOCK
    codes = matrix.nibbles() if bits == 4 else matrix.codes.view(np.uint8) ^ 128
    constants = [codes.reshape(w.n, w.k // size, -1), np.broadcast_to(matrix.scales, (w.n, w.k // size))]
    return "MatMulNBits", constants, {"K": w.k, "N": w.n, "bits": bits, "block_size": size, "accuracy_level": level}


def products_graph(node: Node, count: int) -> Any:
    """The copies' codes are rolled, because weights that pack to the same bytes would share their memory."""
    operator, (codes, *others), attributes = node
    constants = [[np.roll(codes, copy, axis=0), *others] for copy in range(count)]
    names = [[f"constant{copy}.{i}" for i in range(1 + len(others))] for copy in range(count)]
    domain = "" if operator == "MatMul" else CONTRIBUTED
    return helper.make_graph(
        [helper.make_node(operator, ["x", *names[i]], [f"out{i}"], domain=domain, **attributes) for i in range(count)],
        "linear",
        [described("x", np.float32)],
        [described(f"out{copy}", np.float32) for copy in range(count)],
        list(map(numpy_helper.from_array, chain(*constants), chain(*names))),
    )


def linear(job: Job, name: str, make_node: Callable[[Workload, inputs.Matrix], Node]) -> Runner:
    """A session has threads of its own and runs all its nodes, so one holds every copy, and a run of it is so many
    calls. With many rows that would take long, and where the weights come from matters little: they keep to one."""
    w, data = job.workload, inputs.make(job.workload)
    count = job.copies if w.tokens <= MOST_ROTATING_ROWS else 1
    node = job.keep(name, lambda: make_node(w, data["weight"]))
    session = job.keep((name, count, job.threads), lambda: open_session(job.threads, products_graph(node, count)))
    outs = {f"out{copy}": np.empty((w.tokens, w.n), np.float32) for copy in range(count)}
    run_all = bind(session, {"x": data["x"]}, outs)

    def run(calls: int) -> float:
        laps, start = -(-calls // count), time.perf_counter()
        for _ in range(laps):
            run_all()
        return (time.perf_counter() - start) * calls / (laps * count)

    def result() -> dict[str, Array]:
        run_all()
        return {"out": outs["out0"].copy()}

    return Runner(run, result, 8 * sum(constant.nbytes for constant in node[1]) / (w.n * w.k))


def attention(job: Job, dtype: Any, quantised: bool = False) -> Runner:
    """GroupQueryAttention also writes the new tokens' keys and values into its contiguous cache."""
    w, data = job.workload, inputs.make(job.workload)
    new = {name: data[name][:, :, -w.tokens :].transpose(0, 2, 1, 3) for name in "kv"}
    sources = {name: x.reshape(w.sequences, w.tokens, -1).astype(dtype) for name, x in {"q": data["q"], **new}.items()}
    caches = {
        name: (data[name] / inputs.I8_CACHE_SCALE).astype(np.int8) if quantised else data[name].astype(dtype)
        for name in "kv"
    }
    sources |= {f"past_{name}": cache for name, cache in caches.items()}
    sources |= {"last": np.full(w.sequences, w.context - 1, np.int32), "length": np.array([w.context], np.int32)}
    names = list(sources)
    attributes: dict[str, Any] = {"num_heads": w.q_heads, "kv_num_heads": w.kv_heads}
    attributes["local_window_size"] = w.window or -1
    if quantised:
        sources["scale"] = np.array([inputs.I8_CACHE_SCALE], np.float32)
        names += [""] * 5 + ["scale"] * 2
        attributes |= {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    targets = {"out": np.empty_like(sources["q"]), **{f"present_{name}": cache for name, cache in caches.items()}}
    node = helper.make_node("GroupQueryAttention", names, list(targets), domain=CONTRIBUTED, **attributes)
    ends = [[described(name, array.dtype) for name, array in arrays.items()] for arrays in (sources, targets)]
    session = open_session(job.threads, helper.make_graph([node], "attention", *ends))

    def bind_copy(k: Array, v: Array) -> Callable[[], None]:
        return bind(session, sources | {"past_k": k, "past_v": v}, targets | {"present_k": k, "present_v": v})

    turns = cycle([bind_copy(caches["k"].copy(), caches["v"].copy()) for _ in range(job.copies)])

    def run(calls: int) -> None:
        for call in islice(turns, calls):
            call()

    def result() -> dict[str, Array]:
        run(1)
        return {"out": targets["out"].astype(np.float32)}

    return Runner(run, result, 8 * caches["k"].itemsize)


def variants(job: Job) -> Variants:
    w = job.workload
    if w.op == "attention":
        found = {"f32": partial(attention, job, np.float32), "f16": partial(attention, job, np.float16)}
        if w.cache == "i8":
            found["i8 cache"] = partial(attention, job, np.float32, True)
        return {} if w.chunk else found  # all its sequences have as many queries
    nodes: dict[str, Callable[[Workload, inputs.Matrix], Node]] = {"MatMul, f32": float_product}
    if w.format != "dense":
        levels = [EIGHT_BITS, FLOATS] if w.format == "int4" else [EIGHT_BITS]  # 8 bits would be widened in every call
        nodes = {f"MatMulNBits, level {level}": partial(block_product, level) for level in levels}
    if w.format == "int8" and not w.group_size:
        nodes |= {f"integer, u8 by {sign}8": partial(integer_product, sign == "u") for sign in "su"}
    return {name: partial(linear, job, name, make_node) for name, make_node in nodes.items()}
