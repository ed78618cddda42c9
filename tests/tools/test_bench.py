"""What `inferop bench` selects and prints. No time is asserted."""

import json
import math
import os
import unittest

from programs import CASES, ProgramTest, load_case, run, run_on_plugin

SMALL = "rope.llama3-8b.t1"


def listed(*patterns):
    return run("inferop", "bench", "--list", *patterns).stdout.splitlines()


class Bench(ProgramTest):
    def results(self, *arguments):
        result = run("inferop", "bench", "--json", *arguments)
        self.assert_exit(result, 0)
        rows = json.loads(result.stdout)
        for row in rows:
            self.assertEqual(list(row), ["name", "op", "kernel", "seconds", "limit_seconds"])
            self.assertTrue(
                row["kernel"] and 0 < row["seconds"] < math.inf and 0 < row["limit_seconds"] < math.inf, row
            )
        return [(row["name"], row["op"]) for row in rows]

    def test_selection(self):
        everything = listed()
        self.assertEqual(len(everything), len(set(everything)))
        self.assertEqual(listed("linear.llama3-8b.m1"), ["linear.llama3-8b.m1"])
        self.assertEqual(listed("decode"), [name for name in everything if name.startswith("decode")])
        self.assertEqual(listed("*.f16"), [name for name in everything if name.endswith(".f16")])
        self.assertEqual(listed("rope", SMALL), listed("rope"))

    def test_a_devices_workloads_run_on_a_host_only_by_request(self):
        self.assertNotIn("decode.llama3-8b.64x4096", listed())
        self.assertEqual(listed("decode.*.64x4096"), ["decode.llama3-8b.64x4096"])

    def test_json_of_workloads(self):
        expected = [
            (SMALL, "rope"),
            ("norm_rope_cache.qwen3-8b.t1", "norm_rope_cache"),
            ("rms_norm.llama3-8b.t2048.residual", "rms_norm"),
            ("decode.mistral-7b.1x8192.w4096", "attention"),
            ("linear.llama3-8b.m1.k4097", "linear"),
        ]
        self.assertEqual(self.results(*(name for name, _ in expected)), expected)

    def test_files_need_no_expected_values(self):
        expected = []
        for name in ["linear/int4-groups", "moe_experts/expert-parallel", "mla_preprocess/per-token-f32"]:
            case = load_case(name)
            case.tensors = {key: tensor for key, tensor in case.tensors.items() if key.startswith("in.")}
            del case.metadata["tolerance"]
            path = case.save(self.folder / f'"{len(expected)}".safetensors')
            expected.append((str(path), case.metadata["op"]))
        self.assertEqual(self.results(self.folder, "--backend", "reference"), expected)

    def test_the_table_gives_shares_and_lists_what_is_unsupported(self):
        lacking = CASES / "mla_attention/decode.safetensors"
        result = run_on_plugin("partial", "inferop", "bench", SMALL, lacking)
        self.assert_exit(result, 0, "rotate through", "unsupported: ")
        self.assertRegex(result.stdout, rf"{SMALL} +[\d.]+ +[\d.]+ +\d+% +update .*cached")
        self.assertEqual(result.stderr, "")
        self.assert_exit(run_on_plugin("partial", "inferop", "bench", lacking), 1, "supports none")

    def test_a_terminal_shows_progress(self):
        screen, terminal = os.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.assert_exit(run("inferop", "bench", SMALL, stderr=terminal), 0)
        os.set_blocking(screen, False)
        self.assertIn(f"[1/1] {SMALL}", os.read(screen, 4096).decode())

    def test_a_sweep_counts_what_it_prints(self):
        result = run("inferop", "bench", "--sweep", "7", "--threads", "1", "route.qwen3-30b.t512")
        self.assertRegex(result.stdout, r"\nroute.qwen3-30b.t512 \|( [\d.]+){5}\n")
        cliffs = result.stdout.count("CLIFF")
        self.assertRegex(result.stdout, rf"Shapes: 5\. .* Cliffs: {cliffs}\. Slower than on one thread: 0\.")
        self.assert_exit(result, 1 if cliffs else 0)

    def test_the_cost_of_batch_invariance(self):
        result = run("inferop", "bench", SMALL, "--against", "batch-invariant")
        self.assert_exit(result, 0)
        self.assertRegex(result.stdout, r"(cpu:\w+) is [\d.]+ times as fast as \1 inv\.,")

    def test_options_that_clash(self):
        case = CASES / "attention/window.safetensors"
        self.assert_one_error(run("inferop", "bench", "--sweep", "0"), 2, '--sweep is "0", expected')
        self.assert_one_error(run("inferop", "bench", "--sweep", "1", case), 2, "can only vary a workload")
        self.assert_one_error(run("inferop", "bench", "--sweep", "1", "--json"), 2, "--sweep does not go with --json")
        self.assert_one_error(run("inferop", "bench", "--sweep", "1", "--list"), 2, "does not go with --sweep")
        self.assert_one_error(run("inferop", "info", "--sweep", "1"), 2, "--sweep is an option of bench")
        both = run("inferop", "bench", SMALL, "--batch-invariant", "--against", "batch-invariant")
        self.assert_one_error(both, 2, "does not go with --batch-invariant")

    def test_errors(self):
        self.assert_one_error(run("inferop", "bench", SMALL, "roop"), 2, '"roop" is neither a file nor a workload')
        path = self.folder / "case.safetensors"
        path.write_text("nonsense, not tensors")
        self.assert_exit(run("inferop", "bench", path), 2, "not a safetensors file")
        case = load_case("attention/window")
        case.tensors["in.kv_lens"].data = b"\x7f" * len(case.tensors["in.kv_lens"].data)
        self.assert_exit(run("inferop", "bench", case.save(path)), 1, "kv_lens[0]")


if __name__ == "__main__":
    unittest.main()
