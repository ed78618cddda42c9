"""Just enough of a binding to call inferop's operators on PyTorch's CUDA tensors, through reflect.h."""

import ctypes
import struct
from collections.abc import Callable
from ctypes import POINTER, Structure, byref, c_char, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch

DTYPES = {torch.float32: 1, torch.float16: 2, torch.bfloat16: 3, torch.float8_e4m3fn: 4, torch.int32: 7}
SCALAR_FORMATS = {3: "q", 4: "d", 5: "i", 6: "i"}  # by iop_arg_kind
DEVICE_CUDA = 1


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("shape", c_int64 * 6),
        ("strides", c_int64 * 6),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("layout", c_int32),
        ("device_kind", c_int32),
        ("rest", c_int32 * 6),
    )


class Options(Structure):
    _fields_ = (("struct_size", c_size_t), ("backend", c_char_p), ("rest", c_int64 * 4))


class Exec(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_size", c_size_t),
        ("pool", c_void_p),
    )


class Info(Structure):
    _fields_ = (("struct_size", c_size_t), ("workspace_size", c_size_t), ("kernel", c_char * 64), ("rest", c_int64))


class Operator(Structure):
    _fields_ = (("struct_size", c_size_t), ("name", c_char_p), ("args_size", c_size_t))


class Argument(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("offset", c_size_t),
        ("texts", c_void_p * 3),
        ("kind", c_int32),
    )


class Inferop:
    def __init__(self, library: Path) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.iop_last_error.restype = c_char_p
        self.library.iop_operator_find.restype = POINTER(Operator)
        self.library.iop_operator_arg_find.restype = POINTER(Argument)
        self.context = c_void_p()
        self.check(
            self.library.iop_context_create(byref(Options(ctypes.sizeof(Options), b"cuda")), byref(self.context))
        )

    def check(self, status: int) -> None:
        if status != 0:
            raise SystemExit(self.library.iop_last_error().decode())

    def bind(self, name: str, **arguments: torch.Tensor | float) -> Callable[[], torch.Tensor]:
        """The call runs on PyTorch's current stream, and returns `out`, or else `q`."""
        operator = self.library.iop_operator_find(name.encode())
        args = ctypes.create_string_buffer(operator.contents.args_size)
        c_size_t.from_buffer(args).value = len(args)
        for key, value in arguments.items():
            field = self.library.iop_operator_arg_find(operator, key.encode()).contents
            if isinstance(value, torch.Tensor):
                view = Tensor(value.data_ptr(), tuple(value.shape), value.stride(), DTYPES[value.dtype], value.dim())
                view.device_kind = DEVICE_CUDA
                encoded = bytes(view)
            else:
                encoded = struct.pack(SCALAR_FORMATS[field.kind], value)
            ctypes.memmove(ctypes.addressof(args) + field.offset, encoded, len(encoded))
        info = Info(ctypes.sizeof(Info))
        self.check(self.library.iop_operator_query(self.context, operator, args, None, byref(info)))
        workspace = torch.empty(max(info.workspace_size, 1), dtype=torch.uint8, device="cuda")

        def call() -> torch.Tensor:
            stream = torch.cuda.current_stream().cuda_stream
            where = Exec(ctypes.sizeof(Exec), stream, workspace.data_ptr(), info.workspace_size)
            self.check(self.library.iop_operator_run(self.context, operator, args, byref(where)))
            result = arguments["out" if "out" in arguments else "q"]
            assert isinstance(result, torch.Tensor)
            return result

        return call
