"""Runs the built programs, and reads and writes the files that they take. INFEROP_BIN is the programs' folder."""

import json
import os
import shutil
import struct
import subprocess
import tempfile
import unittest
from array import array
from dataclasses import dataclass
from pathlib import Path

BIN = Path(os.environ["INFEROP_BIN"]).resolve()
CONFORMANCE = Path(__file__).resolve().parents[1] / "conformance"
CASES = CONFORMANCE / "cases"
MODELS = CONFORMANCE / "models"
RECORDED = Path(__file__).resolve().parent / "recorded"
ARRAY_CODES = {"F32": "f", "I32": "i", "I64": "q", "U8": "B"}


def run(program, *arguments, variables=None, **options):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("IOP_")}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = [BIN / program, *map(str, arguments)]
    return subprocess.run(command, env=environment | (variables or {}), text=True, timeout=300, **options)


def run_on_plugin(backend, program, *arguments, **variables):
    """Runs with one of the backends that are built for these tests. Only a shared library can load them."""
    folder = os.environ.get("INFEROP_TEST_PLUGINS")
    if not folder:
        raise unittest.SkipTest("this build has no plug-ins")
    return run(program, *arguments, "--backend", backend, variables=variables | {"IOP_PLUGIN_PATH": folder})


def available_isas():
    listed = run("inferop", "info").stdout.split("instruction sets:\n")[1]
    return [line.split()[0] for line in listed.splitlines() if line.split()[1] == "available"]


@dataclass
class Tensor:
    dtype: str
    shape: list
    data: bytes

    @classmethod
    def of(cls, dtype, shape, values):
        return cls(dtype, shape, array(ARRAY_CODES[dtype], values).tobytes())

    def values(self):
        return array(ARRAY_CODES[self.dtype], self.data)


@dataclass
class Safetensors:
    tensors: dict
    metadata: dict

    @classmethod
    def load(cls, path):
        contents = path.read_bytes()
        (size,) = struct.unpack_from("<Q", contents)
        header, data = json.loads(contents[8 : 8 + size]), contents[8 + size :]
        metadata = header.pop("__metadata__", {})
        tensors = {name: Tensor(e["dtype"], e["shape"], data[slice(*e["data_offsets"])]) for name, e in header.items()}
        return cls(tensors, metadata)

    def save(self, path, misalignment=0):
        header, data = {"__metadata__": self.metadata}, b""
        for name, tensor in self.tensors.items():
            offsets = [len(data), len(data) + len(tensor.data)]
            header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
            data += tensor.data
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8 + misalignment)
        path.write_bytes(struct.pack("<Q", len(text)) + text + data)
        return path


def load_case(name):
    return Safetensors.load(CASES / f"{name}.safetensors")


def edit_json(path, without=(), **changes):
    settings = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({name: value for name, value in settings.items() if name not in without}))


class ProgramTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="inferop test "))
        self.addCleanup(shutil.rmtree, self.folder)

    def copy_model(self, name):
        return Path(shutil.copytree(MODELS / name, tempfile.mkdtemp(dir=self.folder), dirs_exist_ok=True))

    def assert_exit(self, result, code, *phrases):
        output = (result.stdout or "") + (result.stderr or "")
        self.assertEqual(result.returncode, code, output)
        for phrase in phrases:
            self.assertIn(phrase, output)

    def assert_one_error(self, result, code, *phrases):
        self.assert_exit(result, code, *phrases)
        self.assertFalse(result.stdout)
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)
