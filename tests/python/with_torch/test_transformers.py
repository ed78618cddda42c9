"""accelerate() and attn_implementation="inferop", against transformers' eager code on the tiny checkpoints."""

import copy
import gc
import weakref

import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

import inferop

from ..cases import ROOT
from ..processes import python

FOLDER = ROOT / "tests/conformance/models"
MAIN = ["llama", "deepseek-v3", "gemma4-moe", "gemma4-shared-kv"]
MODELS = [*MAIN, "llama-biases", "qwen2", "qwen3", "qwen3-moe", "deepseek-v2", "gpt-oss"]
TOKENS = torch.randint(3, 60, (3, 21), generator=torch.Generator().manual_seed(0))
LEFT_PADDED = (torch.arange(21) >= torch.tensor([[0], [5], [19]])).long()


def load(name, attention="eager", dtype=torch.float32):
    implementations = {"attn_implementation": attention, "experts_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(FOLDER / name, dtype=dtype, **implementations)


def accelerated(name, dtype=torch.float32, **options):
    model = load(name, dtype=dtype)
    inferop.accelerate(model, **options)
    return model


def generate(model, tokens=TOKENS, mask=LEFT_PADDED, **options):
    torch.manual_seed(1)
    options = {"max_new_tokens": 8, "do_sample": False, "eos_token_id": None, "pad_token_id": 0} | options
    return model.generate(tokens, attention_mask=mask, **options).tolist()


def assert_same_logits(ours, theirs, tolerance=1e-3, **inputs):
    kept = inputs["attention_mask"].bool() if inputs.get("attention_mask", TOKENS[0]).dim() == 2 else ...
    torch.testing.assert_close(*(m(TOKENS, **inputs).logits[kept] for m in (ours, theirs)), atol=tolerance, rtol=0)


@pytest.mark.parametrize("make", [accelerated, lambda name: load(name, "inferop")], ids=["accelerate", "attention"])
@pytest.mark.parametrize("name", MODELS)
def test_greedy_tokens_and_logits(name, make):
    model, expected = make(name), load_file(FOLDER / name / "expected.safetensors")
    prompt, continuation = expected["prompt"].long()[None], expected["continuation"].tolist()
    (tokens,) = generate(model, prompt, torch.ones_like(prompt), max_new_tokens=len(continuation))
    assert tokens[prompt.shape[1] :] == continuation
    torch.testing.assert_close(model(torch.tensor([tokens[:-1]])).logits[0], expected["logits"], atol=1e-3, rtol=0)
    assert inferop.last_kernel()


@pytest.mark.parametrize(
    "options",
    [{}, {"num_beams": 3}, {"do_sample": True, "top_k": 20}, {"cache_implementation": "static"}, {"use_cache": False}],
    ids=["greedy", "beams", "sampling", "static", "uncached"],
)
@pytest.mark.parametrize("name", [*MAIN, "gpt-oss"])
def test_padded_generation(name, options):
    assert generate(accelerated(name), **options) == generate(load(name), **options)


@pytest.mark.parametrize("name", MAIN)
def test_an_unpadded_static_cache(name):
    options = {"mask": torch.ones_like(TOKENS), "cache_implementation": "static"}
    assert generate(accelerated(name), **options) == generate(load(name), **options)


def test_any_mask():
    ours, theirs = accelerated("llama"), load("llama")
    assert_same_logits(ours, theirs, attention_mask=LEFT_PADDED.flip(1))
    assert_same_logits(ours, theirs, position_ids=torch.arange(21)[None] % 8, use_cache=False)  # packed sequences
    hidden = (torch.rand(3, 1, 21, 21) < 0.5) & ~torch.eye(21, dtype=torch.bool)
    mask = hidden * torch.finfo(torch.float32).min
    assert_same_logits(ours, theirs, attention_mask=mask)
    assert_same_logits(ours, theirs, attention_mask=mask.copy_(mask.mT.clone()))  # the same tensor, changed
    assert_same_logits(ours, theirs, attention_mask=torch.randn(3, 1, 21, 21))  # left to SDPA


def test_the_report():
    model = load("deepseek-v3")
    report = inferop.accelerate(model, quantize="int4", skip=["*.layers.0.mlp", "*.o_proj"])
    assert report.replaced["linear, int8"] == ["lm_head"]
    assert report.replaced["attention"] == report.replaced["rope"] == [f"model.layers.{i}.self_attn" for i in range(3)]
    assert report.replaced["moe_experts, int4"] == ["model.layers.1.mlp.experts", "model.layers.2.mlp.experts"]
    assert len(report.left["Linear: it is in `skip`"]) == 6
    assert type(model.model.layers[0].mlp.up_proj) is torch.nn.Linear
    assert "left        1  Embedding: there is no replacement" in str(report).splitlines()
    listed = {name for names in [*report.replaced.values(), *report.left.values()] for name in names}
    assert {name.rpartition(".")[0] for name, _ in load("deepseek-v3").named_parameters()} <= listed


@pytest.mark.parametrize("name", MAIN)
def test_what_is_reported_is_what_runs(name):
    model = load(name)
    report = inferop.accelerate(model, context=inferop.Context("reference"))
    assert {"attention", "rope", "rms_norm", "linear, dense", "gated_activation"} <= report.replaced.keys()
    with torch.profiler.profile() as profile:
        model(TOKENS, attention_mask=LEFT_PADDED)
    theirs = {event.name.removeprefix("aten::") for event in profile.events()}
    assert not theirs & {"bmm", "rsqrt", "neg", "silu", "index_add_", "scaled_dot_product_attention"}
    assert "reference" in inferop.last_kernel()


def test_other_models_are_untouched():
    theirs = load("llama")
    accelerated("llama")
    inferop.scale_add(torch.ones(0, 1))
    theirs(TOKENS)
    assert inferop.last_kernel() == ""


@pytest.mark.parametrize("format", [None, "int8", "fp8", "int4", "mxfp4"])
@pytest.mark.parametrize("name", ["deepseek-v3", "gpt-oss"])
def test_the_state_holds_the_weights_that_are_used(name, format):
    ours, theirs = accelerated(name, quantize=format), load(name)
    before, state = theirs.state_dict(), ours.state_dict()
    assert all(state[key].equal(value) for key, value in before.items()) == (format is None)
    for key, value in before.items():
        assert (state[key] - value).norm() <= 0.15 * value.norm()
    theirs.load_state_dict(state)
    assert_same_logits(ours, theirs)
    with pytest.raises(RuntimeError, match="is packed"):
        ours.load_state_dict(state)


def test_8_bit_activations_and_16_bit_models():
    exact = accelerated("llama", quantize="int8")(TOKENS).logits
    for options in ({"activations": "int8"}, {"dtype": torch.bfloat16}, {"dtype": torch.float16}):
        logits = accelerated("llama", quantize="int8", **options)(TOKENS).logits
        assert logits.dtype == options.get("dtype", torch.float32)
        assert 1e-5 < (logits - exact).norm() / exact.norm() < 0.05


def test_weights_are_freed_and_can_be_read_saved_and_copied(tmp_path):
    model, theirs = load("llama"), load("llama")
    weight = weakref.ref(model.model.layers[0].mlp.up_proj.weight)
    inferop.accelerate(model)
    gc.collect()
    assert weight() is None
    up, x = model.model.layers[0].mlp.up_proj, torch.randn(5, 3, model.config.hidden_size).transpose(0, 1)
    assert up.weight.equal(theirs.model.layers[0].mlp.up_proj.weight)
    torch.testing.assert_close(up(x), x @ up.weight.T)
    assert up(x[:0]).shape == (0, 5, up.out_features)
    model.save_pretrained(tmp_path)
    assert_same_logits(load(tmp_path), theirs, tolerance=0)
    assert_same_logits(copy.deepcopy(model), theirs)


def test_hooks_and_outputs_of_layers_stay():
    model, calls = load("llama"), []
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *arguments: calls.append(1))
    inferop.accelerate(model)
    states = [m(TOKENS, output_hidden_states=True).hidden_states for m in (model, load("llama"))]
    torch.testing.assert_close(*states, atol=1e-4, rtol=0)
    assert calls == [1]


@pytest.mark.filterwarnings("ignore")
def test_under_torch_compile():
    assert_same_logits(torch.compile(accelerated("llama"), backend="eager"), load("llama"), attention_mask=LEFT_PADDED)


def test_backward_fails_loudly():
    embeddings = torch.randn(1, 4, load("llama").config.hidden_size, requires_grad=True)
    for logits in (load("llama", "inferop")(TOKENS).logits, accelerated("llama")(inputs_embeds=embeddings).logits):
        with pytest.raises(RuntimeError, match="no gradients"):
            logits.sum().backward()


@pytest.mark.parametrize(
    "options", [{"quantize": "int2"}, {"activations": "int8"}, {"skip": "lm_head"}, {"skip": ["nose"]}, {"context": 1}]
)
def test_a_wrong_option_is_named_and_changes_nothing(options):
    model = load("llama")
    with pytest.raises((TypeError, ValueError), match=f"^accelerate: {next(iter(options))} "):
        inferop.accelerate(model, **options)
    assert model.config._attn_implementation == "eager" and model.lm_head.weight.requires_grad


def test_a_wrong_model():
    for model, message in ((accelerated("llama"), "already"), (load("llama").to("meta"), "device meta"), ("", "str")):
        with pytest.raises((TypeError, ValueError), match=f"^accelerate: model .*{message}"):
            inferop.accelerate(model)


SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 64}


@pytest.mark.parametrize(
    ("kind", "options", "used"),
    [
        ("gemma2", {"head_dim": 8, "sliding_window": 4, "attn_logit_softcapping": 0.05}, {"rope", "rms_norm"}),
        ("mistral", {"sliding_window": 6}, {"rope", "gated_activation"}),
        ("cohere", {}, {"rope"}),  # neighbouring columns; its norm is not RMS
        ("glm", {"head_dim": 8}, {"rope", "rms_norm"}),  # half of each head, interleaved
        ("phi3", {"partial_rotary_factor": 0.5}, {"rope", "rms_norm"}),
        ("mixtral", {"num_local_experts": 4}, {"moe_experts, dense"}),
        ("gpt2", {}, set()),
        ("bert", {}, {"linear, dense"}),
        ("bart", {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 4}, {"linear, dense"}),
        ("t5", {"num_decoder_layers": 1, "d_ff": 48, "d_kv": 8}, {"rms_norm"}),
    ],
)
def test_other_architectures(kind, options, used):
    torch.manual_seed(0)
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(kind, **SMALL, **special, num_key_value_heads=2, initializer_range=0.2, **options)
    theirs = AutoModel.from_config(config, attn_implementation="eager").eval()
    ours = copy.deepcopy(theirs)
    assert used | {"attention"} <= inferop.accelerate(ours).replaced.keys()
    for source, target in ((21, 5), (5, 21)) if config.is_encoder_decoder else ((21, 0),):
        for mask in (LEFT_PADDED.flip(1)[:, :source], None):
            inputs = {"attention_mask": mask} | ({"decoder_input_ids": TOKENS[:, :target]} if target else {})
            kept = ... if target or mask is None else mask.bool()
            states = [model(TOKENS[:, :source], **inputs).last_hidden_state[kept] for model in (ours, theirs)]
            torch.testing.assert_close(*states, atol=2e-4, rtol=0)


def test_lookalikes_are_left(monkeypatch):
    llama = transformers.models.llama.modeling_llama
    rotate, normalize, feed = llama.apply_rotary_pos_emb, llama.LlamaRMSNorm.forward, llama.LlamaMLP.forward
    monkeypatch.setattr(llama, "apply_rotary_pos_emb", lambda q, k, cos, sin: rotate(q, k, cos, -sin))
    monkeypatch.setattr(llama.LlamaRMSNorm, "forward", lambda self, x: normalize(self, x - x.mean(-1, keepdim=True)))
    monkeypatch.setattr(llama.LlamaMLP, "forward", lambda self, x: feed(self, x).clamp(max=1e6))
    model = load("llama")
    assert inferop.accelerate(model).replaced.keys() == {"attention", "linear, dense"}
    assert_same_logits(model, load("llama"))


def test_importing_inferop_first_is_enough():
    source = f"""
        import inferop, transformers
        model = transformers.AutoModel.from_pretrained("{FOLDER / "llama"}", attn_implementation="inferop")
        model(**model.dummy_inputs)
        print(inferop.last_kernel())
    """
    assert "attention" in python(source)
