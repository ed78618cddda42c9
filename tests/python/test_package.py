"""What the installed package offers beside the operators: types, the command, and no need of PyTorch."""

import ast
import inspect
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import inferop
from inferop._tables import OPERATORS

from .cases import ROOT
from .processes import python

STUBS = Path(inferop.__file__).with_name("_signatures.pyi")


def test_the_stubs_are_those_of_the_tables():
    written = runpy.run_path(str(ROOT / "bindings/python/tools/write_stubs.py"))["stubs"]()
    assert STUBS.read_text() == written, "run bindings/python/tools/write_stubs.py"


@pytest.mark.parametrize("name", OPERATORS)
def test_a_function_has_the_signature_of_its_stub(name):
    function = getattr(inferop, name)
    stub = next(node for node in ast.parse(STUBS.read_text()).body if getattr(node, "name", None) == name)
    positional = [argument.arg for argument in stub.args.args]
    assert list(inspect.signature(function).parameters) == positional + [a.arg for a in stub.args.kwonlyargs]
    with pytest.raises(TypeError, match=f"expected at most {len(positional)}$"):
        function(*[None] * (len(positional) + 1))
    for index, expected in enumerate(positional):
        with pytest.raises(TypeError, match=f": {expected} is given twice"):
            function(*[None] * (index + 1), **{expected: None})
    assert pickle.loads(pickle.dumps(function)) is function


def test_a_type_checker_sees_the_signatures(tmp_path):
    lines = [
        "import inferop, numpy as np",
        "x = np.zeros((1, 1, 4), np.float32)",
        "inferop.attention(x, x, k=x, causal=True).reshape(4)",
        "out, lse = inferop.attention(x, x, lse=True)",
        "inferop.linear(x, inferop.pack(inferop.quantize(x, 'int8')), context=inferop.Context(threads=2)).sum()",
        "inferop.rope(x, x, x, style='neox')",
        "inferop.rms_norm(x, epsilon=1.0)",
        "inferop.linear([1.0], x)",
    ]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-torch.*,transformers.*]\nfollow_imports = skip\n")
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert {line.split(":")[1] for line in printed.splitlines() if ": error:" in line} == {"6", "7", "8"}, printed


def test_the_command():
    program = Path(sys.executable).with_name("inferop")
    assert inferop.__version__ in subprocess.check_output([program, "info"], text=True)
    subprocess.run([program, "check", ROOT / "tests/conformance/cases/rope"], check=True, capture_output=True)
    assert subprocess.run([program, "check", "no-such-file"], capture_output=True, check=False).returncode == 2


def test_pytorch_is_not_imported():
    source = "import sys; from inferop import *; print('torch' in sys.modules, 'transformers' in sys.modules)"
    assert python(source) == "False False"


def test_accelerate_says_what_it_needs():
    source = """
        import sys
        sys.modules["torch"] = None
        import inferop
        try:
            inferop.accelerate
        except ImportError as error:
            print(error)
    """
    assert "inferop[transformers]" in python(source)
