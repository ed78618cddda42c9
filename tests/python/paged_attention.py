"""What scripts/test-python runs after each way of installing: paged attention, and the command."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import inferop

assert Path(inferop.__file__).is_relative_to(sys.prefix), f"{inferop.__file__} is not the installed package"

k_cache, v_cache = np.full((2, 4, 2, 1, 8), np.nan, np.float32)
values = np.arange(3, dtype=np.float32).repeat(8).reshape(3, 1, 8)
inferop.kv_write(np.zeros_like(values), values, np.array([6, 7, 2]), k_cache, v_cache)
q, table, lengths = np.ones((3, 2, 8), np.float32), np.array([[3, 1]]), np.array([3])
out = inferop.attention(
    q, np.array([0, 3]), k_cache=k_cache, v_cache=v_cache, block_table=table, kv_lens=lengths, causal=True
)
np.testing.assert_allclose(out[:, 1, 7], [0, 0.5, 1], atol=1e-6)  # equal logits give the mean of the values so far

subprocess.run([Path(sys.executable).with_name("inferop"), "info"], check=True, stdout=subprocess.DEVNULL)
print(f"inferop {inferop.__version__} ran {inferop.last_kernel()}")
