"""`inferop check` must fail when it should, and say why."""

import json
import math
import unittest

from programs import CASES, RECORDED, ProgramTest, Safetensors, Tensor, load_case, run, run_on_plugin

INF, NAN = math.inf, math.nan


def identity_case(values, expected, tolerance=0.01):
    """A call that gives back `values`, as two rows."""
    shape = [2, len(values) // 2]
    tensors = {"in.a": Tensor.of("F32", shape, values), "out.out": Tensor.of("F32", shape, expected)}
    return Safetensors(tensors, {"op": "scale_add", "params": "{}", "tolerance": str(tolerance)})


class Check(ProgramTest):
    def check(self, case, misalignment=0):
        path = case.save(self.folder / "case.safetensors", misalignment)
        return run("inferop", "check", path, "--backend", "reference")

    def test_a_planted_value_fails_in_every_output(self):
        for name in ["attention/alibi", "kv_write/int8-row-scales", "moe_route/qwen3", "rope/standard-bf16-head80"]:
            for output in [key for key in load_case(name).tensors if key.startswith("out.")]:
                with self.subTest(case=name, output=output):
                    case = load_case(name)
                    tensor = case.tensors[output]
                    values = tensor.values()
                    values[-1] = 1000
                    tensor.data = values.tobytes()
                    last = str([size - 1 for size in tensor.shape])
                    self.assert_exit(self.check(case), 1, "FAIL", f"{output}{last} is", "expected 1000")

    def test_the_measure_is_the_larger_of_the_rows_maximum_and_the_tensors_mean(self):
        expected = [100, 20, 0, 0]  # the mean is 30
        for found, code in [
            ([100, 20.9, 0, 0], 0),
            ([100, 21.1, 0, 0], 1),
            ([100, 20, 0.29, 0], 0),
            ([100, 20, 0.31, 0], 1),
        ]:
            with self.subTest(found=found):
                self.assert_exit(self.check(identity_case(found, expected)), code)

    def test_infinities_and_nans_match_exactly_and_widen_nothing(self):
        for found, expected, code in [
            ([INF, 1, NAN, -INF], [INF, 1, NAN, -INF], 0),
            ([INF, 2, 1, 1], [INF, 1, 1, 1], 1),
            ([INF, 1], [-INF, 1], 1),
            ([3e38, 1], [INF, 1], 1),
            ([NAN, 1], [1, 1], 1),
            ([1, 1], [NAN, 1], 1),
            ([1e-30, 0], [0, 0], 1),
        ]:
            with self.subTest(found=found, expected=expected):
                self.assert_exit(self.check(identity_case(found, expected)), code)

    def test_integers_match_exactly_whatever_the_tolerance(self):
        case = load_case("moe_route/qwen3")
        case.metadata["tolerance"] = "100"
        ids = case.tensors["out.expert_ids"].values()
        ids[0] += 1
        case.tensors["out.expert_ids"].data = ids.tobytes()
        self.assert_exit(self.check(case), 1, "out.expert_ids[0, 0]")

    def test_a_wrong_shape_fails(self):
        case = identity_case([1, 2, 3, 4], [1, 2, 3, 4])
        case.tensors["out.out"].shape = [4, 1]
        self.assert_exit(self.check(case), 1, "shape [2, 2], expected [4, 1]")

    def test_unaligned_data_and_left_out_optional_outputs_pass(self):
        case = load_case("attention/decode-gqa")
        del case.tensors["out.lse"]
        self.assert_exit(self.check(case, misalignment=3), 0)

    def test_a_shared_cache_layer_takes_its_head_size_from_q_heads(self):
        case = load_case("norm_rope_cache/gemma4-sliding")
        qkv = case.tensors["in.qkv"].values()
        q_columns = [value for index, value in enumerate(qkv) if index % 288 < 4 * 48]
        case.tensors = {name: case.tensors[name] for name in ["in.positions", "in.q_norm", "out.q"]}
        case.tensors["in.qkv"] = Tensor.of("F32", [5, 4 * 48], q_columns)
        case.metadata["params"] = json.dumps(json.loads(case.metadata["params"]) | {"normalize_v": False})
        self.assert_exit(self.check(case), 0)

    def test_wrong_parameters_are_refused(self):
        for name, changes, phrase in [
            ("attention/window", {"windw": 3}, 'attention has no parameter "windw"'),
            ("attention/window", {"sliding_window": 2.5}, "sliding_window is 2.5, expected a whole number"),
            ("attention/window", {"causal": "yes"}, "expected true or false"),
            ("attention/window", {"scale": "1"}, "expected a number"),
            ("attention/window", {"q": 1}, "q is a tensor"),
            ("attention/window", {"config": {}}, 'no parameter "config"'),
            ("attention/window", {"sliding_window": -1}, "sliding_window is -1"),
            ("linear/f32", {"format": "int3"}, "one of dense, int8"),
            ("linear/int8", {"scale_block": [1]}, "a list of 2 whole numbers"),
            ("rope/own-table", {"config": {}}, "both config and in.cos_sin_table"),
            ("rope/standard", {"config": None}, "config is missing"),
        ]:
            with self.subTest(changes=changes):
                case = load_case(name)
                case.metadata["params"] = json.dumps(json.loads(case.metadata["params"]) | changes)
                self.assert_exit(self.check(case), 1, "REFUSED", phrase)

    def test_wrong_tensors_are_refused(self):
        for name, phrase in [
            ("in.c", 'scale_add has no tensor "c"'),
            ("out.alpha", 'scale_add has no tensor "alpha"'),
            ("a", "expected in.NAME or out.NAME"),
            ("out.b", "out.b, which this call does not give"),
        ]:
            with self.subTest(name=name):
                case = identity_case([1, 2], [1, 2])
                case.tensors[name] = case.tensors["in.a"]
                self.assert_exit(self.check(case), 1, phrase)

    def test_a_case_that_expects_nothing_cannot_pass(self):
        case = identity_case([1, 2], [1, 2])
        del case.tensors["out.out"]
        self.assert_exit(self.check(case), 1, "no out. tensor")

    def test_metadata(self):
        for key, value, code, phrase in [
            ("version", "1", 0, "pass"),
            ("version", "2", 2, "version is 2, but this inferop reads up to 1"),
            ("version", "one", 2, "expected a whole number"),
            ("op", "softmax", 1, 'no operator "softmax"'),
            ("op", None, 2, "not a case file"),
            ("params", "{", 2, "params: "),
            ("tolerance", "inf", 2, "expected a finite number"),
            ("tolerance", None, 1, 'no "tolerance"'),
        ]:
            with self.subTest(key=key, value=value):
                case = identity_case([1, 2], [1, 2])
                case.metadata = {k: v for k, v in (case.metadata | {key: value}).items() if v is not None}
                self.assert_exit(self.check(case), code, phrase)

    def test_unreadable_paths_give_2_and_the_rest_still_run(self):
        good = CASES / "rms_norm/plain.safetensors"
        (self.folder / "cut.safetensors").write_bytes(good.read_bytes()[:-1])
        (self.folder / "empty").mkdir()
        for name, phrase in [("cut.safetensors", "cut off"), ("absent", "No such file"), ("empty", "no .safetensors")]:
            with self.subTest(name=name):
                self.assert_exit(run("inferop", "check", self.folder / name, good), 2, phrase, "1 passed")

    def test_folders_are_searched_for_case_files_alone(self):
        (self.folder / "deep").mkdir()
        (self.folder / "deep/loop").symlink_to(self.folder)
        (self.folder / "notes.txt").write_text("not a case")
        (self.folder / "._case.safetensors").write_text("left by macOS")
        identity_case([1, 2], [1, 2]).save(self.folder / "deep/case.safetensors")
        self.assert_exit(run("inferop", "check", self.folder), 0, "1 passed, 0 failed, 0 unsupported, 0 unreadable")

    def test_unsupported_cases_fail_unless_allowed_and_another_ran(self):
        lacking, working = CASES / "rms_norm/plain.safetensors", CASES / "rope/standard-bf16-head80.safetensors"
        for arguments, code, phrase in [
            ([lacking, working], 1, "1 unsupported"),
            ([lacking, working, "--allow-unsupported"], 0, "1 unsupported"),
            ([lacking, "--allow-unsupported"], 1, "no case ran"),
        ]:
            self.assert_exit(run_on_plugin("partial", "inferop", "check", *arguments), code, phrase)

    def edited(self, name, edit):
        case = Safetensors.load(RECORDED / f"v1/{name}.safetensors")
        params = json.loads(case.metadata["params"])
        edit(case, params)
        case.metadata["params"] = json.dumps(params)
        return run("inferop", "check", case.save(self.folder / "case.safetensors"))

    def test_damaged_parts_are_named(self):
        for edit, phrase in [
            (lambda case, params: params.pop("weight"), "belong to no part"),
            (lambda case, params: params["weight"]["scale_origins"].pop(), "belong to no part"),
            (lambda case, params: params["weight"]["scale_origins"].append([0, 0]), "weight is absent"),
            (lambda case, params: params["weight"].update(scale_origins=[[0, 0]] * 999), "parts that are missing"),
            (lambda case, params: params["weight"].update(scale_origins=[]), "weight: scale_origins is []"),
            (lambda case, params: params["weight"].update(format="int3"), 'weight: format is "int3"'),
            (lambda case, params: case.tensors.pop("in.weight_scale.1"), "parts[1].scale is absent"),
            (lambda case, params: case.tensors.update({"in.weight": case.tensors["in.weight.0"]}), "both whole"),
        ]:
            with self.subTest(phrase=phrase):
                self.assert_exit(self.edited("linear-parts", edit), 1, "REFUSED", phrase)

    def test_a_rounding_step_is_allowed_only_if_the_file_says_so(self):
        def move(steps, rounding):
            def edit(case, params):
                data = bytearray(case.tensors["out.out"].data)
                data[:2] = (int.from_bytes(data[:2], "little") + steps).to_bytes(2, "little")
                case.tensors["out.out"].data = bytes(data)
                case.metadata.update(tolerance="0", rounding=rounding)

            return self.edited("gather_rows", edit)

        self.assert_exit(move(0, "none"), 0)
        self.assert_exit(move(1, "step"), 0)
        self.assert_exit(move(1, "none"), 1, "FAIL")
        self.assert_exit(move(3, "step"), 1, "FAIL")
        self.assert_exit(move(0, "loose"), 2, 'rounding is "loose"')

    def test_limits_on_nesting_and_size(self):
        case, path = load_case("rms_norm/tiny"), self.folder / "case.safetensors"
        case.metadata["params"] = '{"eps": ' + "[" * 100 + "]" * 100 + "}"
        self.assert_exit(run("inferop", "check", case.save(path)), 2, "params: ", "64")
        case.metadata["params"] = "[" * 100000
        self.assert_exit(run("inferop", "check", case.save(path)), 2, "params: ")
        case.metadata["params"] = json.dumps(dict.fromkeys(map(str, range(257))))
        self.assert_exit(run("inferop", "check", case.save(path)), 2, "257 members, expected at most 256")

    def test_a_small_file_cannot_ask_for_huge_tensors(self):
        rope = load_case("rope/standard")
        params = json.loads(rope.metadata["params"])
        rope.metadata["params"] = json.dumps(params | {"max_positions": 2**27})
        self.assert_exit(self.check(rope), 1, "max_positions is 134217728", "2^28 values")
        rope.metadata["params"] = json.dumps({"config": {"text_config": {"max_position_embeddings": 2**24}}})
        self.assert_exit(self.check(rope), 1, "max_position_embeddings is 16777216")
        column = Tensor.of("F32", [40000, 1], [0] * 40000)
        product = Safetensors(
            {"in.x": column, "in.weight": column, "out.out": column}, {"op": "linear", "tolerance": "0"}
        )
        self.assert_exit(self.check(product), 1, "out would be [40000, 40000]")


if __name__ == "__main__":
    unittest.main()
