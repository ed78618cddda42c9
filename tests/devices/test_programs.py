"""inferop and iop-generate on the stubs."""

import json
import random
import unittest
from array import array

from programs import CASES, ProgramTest, Safetensors, Tensor, run

HIDDEN, HEAD_SIZE, HEADS, KV_HEADS, INNER, LAYERS, VOCABULARY = 128, 128, 2, 1, 192, 2, 96


def random_bf16(generator, shape, mean, deviation):
    count = shape[0] * (shape[1] if len(shape) > 1 else 1)
    wide = array("f", (generator.gauss(mean, deviation) for _ in range(count)))
    return Tensor("BF16", shape, array("H", wide.tobytes())[1::2].tobytes())


def write_llama(folder):
    """A Llama of sizes that CANN accepts."""
    matrices = {"model.embed_tokens": [VOCABULARY, HIDDEN], "lm_head": [VOCABULARY, HIDDEN]}
    norms = ["model.norm"]
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        norms += [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
        matrices |= {
            f"{layer}.self_attn.q_proj": [HEADS * HEAD_SIZE, HIDDEN],
            f"{layer}.self_attn.k_proj": [KV_HEADS * HEAD_SIZE, HIDDEN],
            f"{layer}.self_attn.v_proj": [KV_HEADS * HEAD_SIZE, HIDDEN],
            f"{layer}.self_attn.o_proj": [HIDDEN, HEADS * HEAD_SIZE],
            f"{layer}.mlp.gate_proj": [INNER, HIDDEN],
            f"{layer}.mlp.up_proj": [INNER, HIDDEN],
            f"{layer}.mlp.down_proj": [HIDDEN, INNER],
        }
    generator = random.Random(1)
    tensors = {f"{name}.weight": random_bf16(generator, shape, 0, shape[1] ** -0.5) for name, shape in matrices.items()}
    tensors |= {f"{name}.weight": random_bf16(generator, [HIDDEN], 1, 0.1) for name in norms}
    Safetensors(tensors, {}).save(folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "hidden_act": "silu",
        "hidden_size": HIDDEN,
        "head_dim": HEAD_SIZE,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 1024,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000,
        "tie_word_embeddings": False,
    }
    (folder / "config.json").write_text(json.dumps(config))


def listed(tokens):
    return ",".join(map(str, tokens))


class Generate(ProgramTest):
    def setUp(self):
        super().setUp()
        write_llama(self.folder)

    def generate(self, backend, *arguments):
        path = self.folder / "logits"
        result = run("iop-generate", self.folder, "--backend", backend, "--dtype", "bf16", "--logits", path, *arguments)
        self.assert_exit(result, 0)
        return result.stdout, array("f", path.read_bytes())

    def test_llama_on_ascend_matches_cpu(self):
        """The prompt comes in chunks, and decoding crosses into a second block. cpu is given the same tokens."""
        prompt = random.Random(2).choices(range(VOCABULARY), k=122)
        added, found = self.generate("ascend-stub", "--tokens", listed(prompt), "--max-new", 12, "--chunk", 50)
        tokens = prompt + added.strip().split(",")[:-1]
        _, expected = self.generate("cpu", "--tokens", listed(tokens), "--max-new", 1)
        self.assertEqual(len(found), len(tokens) * VOCABULARY)
        error = max(abs(a - b) for a, b in zip(found, expected, strict=True))
        self.assertLess(error, 0.05 * max(map(abs, expected)))

    def test_padded_graphs_on_ascend_equal_direct_steps(self):
        requests = self.folder / "requests"
        requests.write_text("1,2,3; max-new=9\n4,5; max-new=3\n6,7,8,9; max-new=6\n")
        direct = self.generate("ascend-stub", "--requests", requests)
        self.assertEqual(self.generate("ascend-stub", "--requests", requests, "--graphs"), direct)


class Command(ProgramTest):
    def test_info_says_that_only_stubs_have_run(self):
        lines = {line.split()[0]: line for line in run("inferop", "info").stdout.splitlines()}
        for backend in ("ascend", "ascend-stub", "kunlun", "kunlun-stub"):
            self.assertIn("has run only against a stub", lines[backend])

    def test_the_environment_makes_a_call_fail(self):
        def check(backend, failing):
            case = CASES / "rope" / "standard.safetensors"
            return run("inferop", "check", "--backend", backend, case, variables={"IOP_STUB_FAIL": failing})

        self.assert_exit(
            check("ascend-stub", "aclnnRotaryPositionEmbedding:2"), 1, "aclnnRotaryPositionEmbedding failed"
        )
        self.assert_exit(check("ascend-stub", "aclnnRotaryPositionEmbedding:3"), 0)
        self.assert_exit(check("kunlun-stub", "iop_xpu_rotate"), 1, "iop_xpu_rotate failed")
        self.assertIn("xpu_device_count failed", check("kunlun-stub", "2").stderr)


if __name__ == "__main__":
    unittest.main()
