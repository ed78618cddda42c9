"""IOP_RECORD and IOP_PROFILE, as they act on a whole program."""

import re
import resource
import subprocess
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from programs import BIN, MODELS, RECORDED, ProgramTest, Safetensors, run, run_on_plugin

PROMPT = ["--tokens", "1,2,3,4,5", "--max-new", 2]


def generate(model="llama", *options, preexec_fn=None, cwd=None, **variables):
    variables = {name: str(value) for name, value in variables.items()}
    return run("iop-generate", MODELS / model, *PROMPT, *options, variables=variables, preexec_fn=preexec_fn, cwd=cwd)


def operator_of(path):
    return path.stem.split("-")[2]


class Record(ProgramTest):
    def cases(self):
        return sorted(self.folder.rglob("*.safetensors"))

    def assert_replays(self, folder, *options):
        count = len(list(folder.rglob("*.safetensors")))
        self.assert_exit(run("inferop", "check", folder, *options), 0, f"{count} passed, 0 failed")

    def assert_unharmed(self, result, stopped_by=None):
        self.assertEqual((result.returncode, result.stdout), (0, generate().stdout))
        reasons = re.findall(r"IOP_RECORD stopped before \d+-\w+: (.*)", result.stderr)
        self.assertEqual(reasons, [stopped_by] if stopped_by else [])

    def test_every_checkpoint_replays_on_reference(self):
        for model in sorted(path.name for path in MODELS.iterdir()):
            with self.subTest(model=model):
                recorded = generate(model, IOP_RECORD=self.folder / model)
                self.assert_exit(recorded, 0)
                self.assertEqual(recorded.stdout, generate(model).stdout)
                self.assert_replays(self.folder / model, "--backend", "reference")
        seen = {operator_of(path) for path in self.cases()}
        self.assertLessEqual({"attention", "linear", "moe_experts", "mla_preprocess", "mla_attention"}, seen)
        self.assertEqual({path.suffix for path in self.folder.glob("*/*")}, {".safetensors"})

    def test_other_types_replay_on_reference(self):
        for model, options in [
            ("qwen3-moe", "--dtype bf16"),
            ("gemma4-moe", "--dtype f16"),
            ("deepseek-v3", "--dtype bf16 --quantize int8"),
            ("gpt-oss", "--quantize int4"),
        ]:
            with self.subTest(model=model):
                self.assert_exit(generate(model, *options.split(), IOP_RECORD=self.folder / model), 0)
                self.assert_replays(self.folder / model, "--backend", "reference")

    def test_a_wrong_result_is_caught(self):
        generate(IOP_RECORD=self.folder, IOP_RECORD_OPS="attention")
        case = Safetensors.load(self.cases()[0])
        out = case.tensors["out.out"]
        values = out.values()
        values[0] += 0.001 * max(map(abs, values))
        out.data = values.tobytes()
        self.assert_exit(run("inferop", "check", case.save(self.cases()[0])), 1, "FAIL", "out.out[0, 0, 0]")

    def test_bench_times_a_recording(self):
        generate("qwen3-moe", IOP_RECORD=self.folder, IOP_RECORD_OPS="moe_experts")
        self.assert_exit(run("inferop", "bench", self.cases()[-1], RECORDED / "v1/linear-parts.safetensors"), 0)

    def test_files_of_every_version_still_replay(self):
        for backend in ["reference", "cpu"]:
            self.assert_replays(RECORDED, "--backend", backend)

    def test_operators_can_be_chosen(self):
        generate(IOP_RECORD=self.folder, IOP_RECORD_OPS="attention,rms_norm")
        self.assertEqual({operator_of(path) for path in self.cases()}, {"attention", "rms_norm"})

    def test_a_relative_folder_is_created(self):
        self.assert_unharmed(generate(IOP_RECORD="new/größe 1/", cwd=self.folder))
        self.assert_replays(self.folder / "new/größe 1")

    def test_it_stops_at_its_limit(self):
        result = generate(IOP_RECORD=self.folder, IOP_RECORD_LIMIT="100K")
        self.assert_unharmed(result, "its file would exceed IOP_RECORD_LIMIT")
        self.assertTrue(0 < sum(path.stat().st_size for path in self.cases()) <= 100 * 1024)
        self.assertIn(f"before {len(self.cases()) + 1:06}-", result.stderr)
        self.assert_replays(self.folder)

    def test_a_file_that_cannot_be_written_does_not_fail_the_call(self):
        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

        self.assert_unharmed(generate(IOP_RECORD=self.folder, preexec_fn=limit_file_size), "File too large")
        self.assert_replays(self.folder)

    def test_a_full_disk_leaves_only_whole_files(self):
        library = BIN.parent / "tests/libfull_disk.so"
        for unnamed_files in ["yes", "no"]:
            with self.subTest(unnamed_files=unnamed_files):
                folder = self.folder / unnamed_files
                settings = {"UNNAMED_FILES": unnamed_files, "ASAN_OPTIONS": "verify_asan_link_order=0"}
                self.assert_unharmed(
                    generate(IOP_RECORD=folder, LD_PRELOAD=library, **settings), "No space left on device"
                )
                self.assertEqual({path.suffix for path in folder.iterdir()}, {".safetensors"})
                self.assertLess(sum(path.stat().st_size for path in folder.iterdir()), 100000)
                self.assert_replays(folder)

    def test_a_killed_program_leaves_only_whole_files(self):
        command = [BIN / "iop-generate", MODELS / "llama", "--tokens", "1,2,3", "--max-new", "100"]
        with subprocess.Popen(command, env={"IOP_RECORD": str(self.folder)}, stdout=subprocess.DEVNULL) as program:
            while len(self.cases()) < 10 and program.poll() is None:
                pass
            program.kill()
        self.assert_replays(self.folder)

    def test_processes_share_a_folder(self):
        generate(IOP_RECORD=self.folder)
        alone = len(self.cases())
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: generate(IOP_RECORD=self.folder), range(3)))
        self.assertEqual(len(self.cases()), 4 * alone)
        self.assert_replays(self.folder)

    def test_wrong_settings_are_refused(self):
        (self.folder / "file").touch()
        for name, value, phrase in [
            ("IOP_RECORD", self.folder / "file", "Not a directory"),
            ("IOP_RECORD", self.folder / "file/below", "Not a directory"),
            ("IOP_RECORD_LIMIT", "1.5G", '"1.5G"'),
            ("IOP_RECORD_LIMIT", "-1", '"-1"'),
            ("IOP_RECORD_LIMIT", "99999999999T", "bytes"),
            ("IOP_RECORD_OPS", "rope,atention", '"atention"'),
            ("IOP_PROFILE", "yes", "expected 0 or 1"),
        ]:
            with self.subTest(name=name, value=value):
                variables = {"IOP_RECORD": str(self.folder), name: str(value)}
                self.assert_one_error(run("inferop", "info", variables=variables), 2, name, phrase)


class Profile(ProgramTest):
    def calls(self, table):
        counts: Counter = Counter()
        for operator, calls in re.findall(r"^(\w+) +\S.*? (\d+) +[\d.]+ +[\d.]+ +[\d.]+%$", table, re.MULTILINE):
            counts[operator] += int(calls)
        self.assertIn(f": {counts.total()} calls took", table)
        return counts

    def test_the_table_counts_every_call(self):
        result = generate("qwen3-moe", IOP_PROFILE=1, IOP_RECORD=self.folder)
        self.assertEqual(result.stdout, generate("qwen3-moe").stdout)
        self.assertEqual(self.calls(result.stderr), Counter(map(operator_of, self.folder.iterdir())))

    def test_kernels_have_rows_of_their_own(self):
        result = run("inferop", "check", MODELS.parent / "cases/linear", variables={"IOP_PROFILE": "1"})
        kernels = Counter(re.findall(r"\[(.*)\]$", result.stdout, re.MULTILINE))
        self.assertGreater(len(kernels), 1)
        for kernel, calls in kernels.items():
            self.assertRegex(result.stderr, rf"linear +{re.escape(kernel)} +{calls} ")

    def test_a_device_is_timed(self):
        result = run_on_plugin("complete", "inferop", "check", MODELS.parent / "cases/rms_norm", IOP_PROFILE="1")
        self.assertEqual(self.calls(result.stderr), {"rms_norm": len(result.stdout.splitlines())})

    def test_nothing_is_printed_unless_asked(self):
        self.assertNotIn("profile", generate(IOP_PROFILE=0).stderr)


if __name__ == "__main__":
    unittest.main()
