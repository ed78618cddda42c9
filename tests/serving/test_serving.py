"""Requests that share an engine give what they give alone. IOP_TEST_EFFORT multiplies the random settings tried."""

import functools
import random
import unittest
from statistics import median

from programs import MODELS, edit_json, run, run_on_plugin
from served import BACKEND, EFFORT, Request, ServingTest, random_requests

FAMILIES = ["llama", "qwen3-moe", "gemma4-shared-kv", "gpt-oss", "deepseek-v3"]
WINDOWED = ["gemma4-shared-kv", "gpt-oss"]
PATHS = ["absorbed", "expanded"]
CROWDED = ["--cache-blocks", 24, "--chunk", 24, "--graphs"]
only_on_cpu = unittest.skipUnless(BACKEND == "cpu", "other backends may refuse batch_invariant")


class DraftingTest(ServingTest):
    def likeness(self, name):
        """A model that often agrees with this one, and often has its choice second."""
        folder = self.copy_model(name)
        edit_json(folder / "config.json", rms_norm_eps=0.02)
        return folder


class Everything(DraftingTest):
    """50 requests, with every feature on and a cache that is far too small for them all."""

    def assert_features_were_used(self, name, served):
        self.assertGreater(served.count("at once"), 3)
        for words in [
            "mixed steps",
            "short of blocks",
            "tokens shared",
            "copies on write",
            "steps replayed",
            "accepted",
        ]:
            self.assertGreater(served.count(words), 0, words)
        self.assertLess(served.count("accepted"), served.count("guesses"))
        if name in WINDOWED:
            self.assertLess(served.count("window blocks"), served.count("blocks used"))

    def test_the_logits_of_one_at_a_time(self):
        for seed, name in enumerate(FAMILIES):
            requests = random_requests(seed, 50)
            alone = self.one_at_a_time(MODELS / name, requests)
            for drafter in ["ngram", self.likeness(name)]:
                with self.subTest(model=name, drafter=drafter):
                    served = self.serve(MODELS / name, requests, *CROWDED, "--draft", drafter, "--draft-branches", 3)
                    self.assert_same_results(served, alone)
                    self.assert_features_were_used(name, served)
                    self.assertGreater(served.count("moved in the cache"), 0)

    @only_on_cpu
    def test_the_same_bits_with_batch_invariant(self):
        for seed, name in enumerate(FAMILIES):
            requests = random_requests(seed, 50)
            options = ["--batch-invariant", "--cache-dtype", ["fp8", "int8", "bf16"][seed % 3]]
            alone = self.one_at_a_time(MODELS / name, requests, *options)
            for drafter in ["ngram", self.likeness(name)]:
                with self.subTest(model=name, drafter=drafter):
                    served = self.serve(MODELS / name, requests, *options, *CROWDED, "--draft", drafter)
                    self.assert_same_bits(served, alone)
                    self.assert_features_were_used(name, served)


class RandomSettings(DraftingTest):
    def crowd(self, rng, name, requests):
        block_size = rng.choice([1, 3, 4, 16, 64])
        longest = max(len(request.prompt) + request.new_tokens - 1 for request in requests)
        blocks = -(-longest // block_size) * rng.choice([1, 2, 8])
        options = ["--block-size", block_size, "--cache-blocks", blocks, "--batch", rng.choice([1, 2, 5, 16])]
        options += ["--chunk", rng.choice([1, 7, 40, 512]), *rng.choice([[], ["--graphs"]])]
        drafter = rng.choice([None, "ngram", self.likeness(name), MODELS / "qwen2"])
        return options + (["--draft", drafter, "--draft-depth", rng.choice([1, 3, 15])] if drafter else [])

    def rounds(self):
        names = sorted(
            path.name for path in MODELS.iterdir() if "text_config" not in (path / "config.json").read_text()
        )
        for seed in range(len(names) * EFFORT):
            yield random.Random(seed), names[seed % len(names)], random_requests(100 + seed, 10)

    def test_trees_and_either_path_of_latent_attention(self):
        for rng, name, requests in self.rounds():
            options = [*self.crowd(rng, name, requests), "--prefill", rng.choice(["auto", "expanded", "expanded"])]
            options += ["--draft-branches", rng.randint(2, 4)] if "--draft" in options else []
            with self.subTest(model=name, options=options):
                alone = self.one_at_a_time(MODELS / name, requests)
                self.assert_same_results(self.serve(MODELS / name, requests, *options), alone)

    @only_on_cpu
    def test_bits_in_every_type(self):
        for rng, name, requests in self.rounds():
            types = ["--batch-invariant", "--dtype", rng.choice(["f32", "f16", "bf16"])]
            types += rng.choice([[], *(["--cache-dtype", dtype] for dtype in ["f32", "f16", "bf16", "fp8", "int8"])])
            options = [*types, *self.crowd(rng, name, requests), "--threads", rng.choice([1, 1, 1, 2])]
            with self.subTest(model=name, options=options):
                alone = self.one_at_a_time(MODELS / name, requests, *types)
                self.assert_same_bits(self.serve(MODELS / name, requests, *options), alone)


class Features(DraftingTest):
    def test_a_common_prefix_is_held_and_computed_once(self):
        prefix = [i * i % 97 for i in range(70)]
        requests = [Request([*prefix, last], 10) for last in range(8)]
        for name in ["llama", "gemma4-shared-kv"]:
            with self.subTest(model=name):
                served = self.serve(MODELS / name, requests, "--chunk", 71, "--cache-blocks", 12)
                self.assertEqual(served.count("at once"), 8)  # 4 blocks for all, and one for each
                self.assertEqual(served.count("tokens shared"), 7 * 64)

    def test_a_prefix_that_ends_within_a_block_is_copied(self):
        prompt = list(range(40))
        requests = [Request(prompt, 2), Request([*prompt[:20], 7, 7], 2), Request(prompt[:32], 2)]
        served = self.serve(MODELS / "llama", requests, "--batch", 1)
        self.assertEqual((served.count("tokens shared"), served.count("copies on write")), (20 + 31, 2))
        self.assert_same_results(served, self.one_at_a_time(MODELS / "llama", requests))

    def test_a_window_holds_few_blocks(self):
        served = self.serve(MODELS / "gpt-oss", [Request([1] * 600, 41)], "--chunk", 16)
        self.assertEqual((served.count("blocks used"), served.count("window blocks")), (40, 2))

    def count_calls(self, operator, *arguments):
        profile = run("iop-generate", *arguments, variables={"IOP_PROFILE": "1"}).stderr
        return sum(int(line.split()[2]) for line in profile.splitlines() if line.startswith(f"{operator} "))

    def test_fast_prefill_skips_the_layers_that_share_a_cache(self):
        """Of 6 layers 2 share one, and of 5 chunks only the last has a wanted row."""
        prompt = [MODELS / "gemma4-shared-kv", "--tokens", "1,2,3,4,5,6,7,8,9,10", "--chunk", 2, "--max-new", 1]
        for options, calls in [([], 4 * 5 + 2), (["--plain-prefill"], 6 * 5)]:
            self.assertEqual(self.count_calls("attention", *prompt, *options), calls)

    def test_fast_prefill_skips_the_last_mlp(self):
        """There are 2 layers, and of 5 chunks only the last has a wanted row."""
        prompt = [MODELS / "llama", "--tokens", "1,2,3,4,5,6,7,8,9,10", "--chunk", 2, "--max-new", 1]
        self.assertEqual(self.count_calls("gated_activation", *prompt), 5 + 1)
        self.assertEqual(self.count_calls("gated_activation", *prompt, "--plain-prefill"), 2 * 5)

    def test_a_drafter_that_is_always_right(self):
        """Its own cache must follow the main one through shared prefixes and copies."""
        for name in ["llama", "gemma4-shared-kv", "deepseek-v3"]:
            with self.subTest(model=name):
                options = ["--draft", MODELS / name, "--draft-branches", 1, *CROWDED]
                served = self.serve(MODELS / name, random_requests(7, 20), *options)
                self.assertEqual(served.count("accepted"), served.count("guesses"))
                self.assertGreater(served.count("accepted"), 100)

    def test_every_position_of_one_prompt_with_drafts(self):
        options = [MODELS / "gemma4-moe", "--tokens", "4,8,15,16,23,42", "--max-new", 40]
        drafted = self.generate(*options, "--draft", self.likeness("gemma4-moe"), "--graphs")
        self.assert_same_results(drafted, self.generate(*options))
        self.assertGreater(drafted.count("accepted"), 0)

    def test_the_error_of_a_cache_follows_its_precision(self):
        prompt = ["--tokens", ",".join(str(i * i % 97) for i in range(50)), "--max-new", 0]
        for name, path in [("llama", "auto"), ("gemma4-shared-kv", "auto"), *(("deepseek-v2", p) for p in PATHS)]:
            exact = self.generate(MODELS / name, *prompt).logits
            for dtype, step in [("f16", 2**-11), ("bf16", 2**-8), ("int8", 2**-7), ("fp8", 2**-4)]:
                with self.subTest(model=name, path=path, dtype=dtype):
                    found = self.generate(MODELS / name, *prompt, "--cache-dtype", dtype, "--prefill", path).logits
                    error = median(abs(a - b) for a, b in zip(found, exact, strict=True)) / median(map(abs, exact))
                    self.assertTrue(step / 10 < error < step * 6, error)

    def test_a_device_whose_memory_the_host_cannot_touch(self):
        on_device = functools.partial(run_on_plugin, "complete")
        requests = [Request(request.prompt[:24], 6) for request in random_requests(3, 6)]
        for name, *options in [
            ["gemma4-shared-kv", "--draft", "ngram", "--cache-dtype", "int8"],
            ["deepseek-v2", "--draft", self.likeness("deepseek-v2"), "--prefill", "expanded", "--cache-dtype", "fp8"],
        ]:
            with self.subTest(model=name):
                options += ["--graphs", "--block-size", 4, "--chunk", 16, "--batch", 3, "--cache-blocks", 32]
                expected = self.serve(MODELS / name, requests, *options, "--backend", "reference")
                self.assert_same_bits(self.serve(MODELS / name, requests, *options, runner=on_device), expected)
                self.assertGreater(expected.count("copies on write"), 0)


if __name__ == "__main__":
    unittest.main()
