"""inferop.compat, called as the peers call their operators, against plain PyTorch."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import inferop
from inferop.compat import sglang, vllm

HEADS, KV_HEADS, SIZE, SCALE = 4, 2, 16, 0.3
NEW, LENGTHS, STARTS = [3, 1, 6], [9, 40, 6], [0, 3, 4, 10]
FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def attend(q, k, v, causal=True, window=0, softcap=0, sinks=None, slopes=None, visible=None):
    """One sequence, whose queries are its last positions."""
    distance = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    logits = torch.einsum("thd,shd->hts", q, k) * SCALE
    logits = softcap * (logits / softcap).tanh() if softcap else logits
    logits = logits if slopes is None else logits - slopes[:, None, None] * distance.abs()
    hidden = ((distance < 0) & causal) | (distance.abs() >= (window or 10**9))
    if visible is not None:
        hidden[:, -len(q) :] |= ~visible
    sinks = torch.full([q.shape[1]], -torch.inf) if sinks is None else sinks
    logits = torch.cat((logits.masked_fill(hidden, -torch.inf), sinks[:, None, None].expand(-1, len(q), 1)), -1)
    return torch.einsum("hts,shd->thd", logits.softmax(-1)[..., :-1], v)


def sequences(lengths=LENGTHS):
    return [list(torch.randn(2, length, KV_HEADS, SIZE)) for length in lengths]


def rotated(x, positions, table, is_neox):
    cos, sin = table[positions.flatten(), None].chunk(2, -1)
    heads, pairs = x.reshape(positions.numel(), -1, SIZE).clone(), torch.arange(cos.shape[-1])
    first, second = (pairs, pairs + len(pairs)) if is_neox else (2 * pairs, 2 * pairs + 1)
    a, b = heads[..., first], heads[..., second]
    heads[..., first], heads[..., second] = a * cos - b * sin, b * cos + a * sin
    return heads.view(x.shape)


@pytest.mark.parametrize("is_neox", [True, False])
@pytest.mark.parametrize("shape", [(6, -1), (6, -1, SIZE), (2, 3, -1, SIZE)])
@pytest.mark.parametrize("peer", ["vllm", "sglang"])
def test_rotary_embedding(peer, shape, is_neox):
    qkv, positions, table = torch.randn(6, 8 * SIZE), torch.randint(9, (6,)), torch.randn(9, SIZE // 2)
    q, k, v = (part.view(shape) for part in qkv.split([4 * SIZE, 2 * SIZE, 2 * SIZE], -1))
    before, expected = qkv.clone(), [rotated(x, positions, table, is_neox) for x in (q, k)]
    rotate = vllm.rotary_embedding if peer == "vllm" else sglang.rotary_embedding_cpu
    assert_close(list(rotate(positions, q, k, SIZE, table, is_neox) or (q, k)), expected)
    assert qkv.equal(before) == (peer == "sglang" and len(shape) == 3)
    assert v.flatten(1).equal(before[:, 6 * SIZE :].reshape(len(v), -1))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"window": 4, "softcap": 2.0, "sinks": torch.arange(4.0)},
        {"causal": False, "window": 2},
        {"slopes": torch.arange(4.0) / 8},
        {"causal": [True, True, False], "window": 3},
        {"fp8": True},
    ],
    ids=str,
)
def test_vllm_attention(options):
    options = dict(options)
    fp8, causal, keys = options.pop("fp8", False), options.pop("causal", True), sequences()
    pool = torch.full((7, KV_HEADS, 32, 2 * SIZE), 127 if fp8 else torch.nan, dtype=torch.uint8 if fp8 else None)
    caches = pool.view(7, KV_HEADS, 64, SIZE).chunk(2, dim=2)  # as vLLM's backend splits it
    kind = {"k_scale": 0.5, "v_scale": 0.25, "kv_cache_dtype": "fp8" if fp8 else "auto"}
    table = torch.tensor([[5, -1], [3, 1], [6, -1]], dtype=torch.int32)
    for row, (k, v) in zip(table, keys, strict=True):
        positions = torch.arange(len(k))
        vllm.cpu_attn_reshape_and_cache(k, v, *caches, row[positions // 32] * 32 + positions % 32, "amx", **kind)
    if fp8:
        keys = [[(k / 0.5).to(FP8).float() * 0.5, (v / 0.25).to(FP8).float() * 0.25] for k, v in keys]
    q, out = torch.randn(2, 10, HEADS, SIZE)
    starts, lengths, window = torch.tensor(STARTS).int(), torch.tensor(LENGTHS).int(), options.get("window", -1)
    dynamic = torch.tensor(causal).int() if isinstance(causal, list) else None
    plan = vllm.cpu_attn_get_scheduler_metadata(3, HEADS, KV_HEADS, SIZE, lengths, q.dtype, starts, True, window, "", 1)
    middle = SCALE, causal is True, options.get("slopes"), window, table, options.get("softcap", 0), plan
    vllm.cpu_attention_with_kv_cache(q, *caches, out, starts, lengths, *middle, options.get("sinks"), dynamic, **kind)
    causals = causal if isinstance(causal, list) else [causal] * 3
    parts = zip(q.split(NEW), keys, causals, strict=True)
    assert_close(out, torch.cat([attend(rows, *kv, flag, **options) for rows, kv, flag in parts]))


class Pool:
    """SGLang's buffers, with each request's encoder tokens, if any, before its own."""

    def __init__(self, stored, encoded=None, dtype=torch.float32):
        self.buffers = torch.full((2, 250, KV_HEADS, SIZE), torch.nan).to(dtype)
        self.req_to_token, self.requests = torch.randperm(250).view(5, 50).int(), torch.tensor([4, 0, 2])
        for index, (k, v) in enumerate(stored):
            if encoded:
                k, v = (torch.cat(pair) for pair in zip(encoded[index], (k, v), strict=True))
            slots = self.req_to_token[self.requests[index], : len(k)]
            sglang.store_cache_cpu(k.to(dtype), v.to(dtype), *self.buffers, slots, KV_HEADS * SIZE)
        self.tables = self.req_to_token, self.requests, torch.tensor(LENGTHS)
        self.encoder_lens = torch.tensor([len(k) for k, _ in encoded]) if encoded else None


@pytest.mark.parametrize("form", ["plain", "window", "encoder", "cross", "fp8"])
def test_sglang_decode(form):
    keys, encoded = sequences(), sequences([4, 7, 2]) if form in ("encoder", "cross") else None
    options = {"window": 5, "softcap": 2.0, "sinks": torch.arange(4.0)} if form == "window" else {}
    pool = Pool(keys, encoded, FP8) if form == "fp8" else Pool([(k[:-1], v[:-1]) for k, v in keys], encoded)
    new = [None if form in ("cross", "fp8") else torch.stack([kv[i][-1] for kv in keys]) for i in range(2)]
    loc = pool.req_to_token[pool.requests, torch.tensor(LENGTHS) - 1 + (pool.encoder_lens if encoded else 0)]
    q, out = torch.randn(2, 3, HEADS, SIZE)
    tail = options.get("softcap", 0), form == "cross", options.get("window", 0), pool.encoder_lens, options.get("sinks")
    sglang.decode_attention_cpu(q, *pool.buffers, 2.0, 3.0, out, *new, loc, None, *pool.tables, SCALE, *tail)
    if form == "fp8":
        keys = [(k.to(FP8).float() * 2, v.to(FP8).float() * 3) for k, v in keys]
    parts = zip(q.split(1), encoded if form == "cross" else keys, strict=True)
    assert_close(out, torch.cat([attend(rows, *kv, **options) for rows, kv in parts]))


def test_sglang_decode_on_a_latent_buffer():
    buffer, key, q, out = torch.randn(8, 1, 96), torch.randn(1, 1, 96), torch.randn(1, 4, 96), torch.empty(1, 4, 32)
    tables = torch.tensor([[6, 1, 3]]), torch.tensor([0]), torch.tensor([3])
    new = key, key[..., :32], torch.tensor([3]), None
    sglang.decode_attention_cpu(q, buffer, buffer[..., :32], 1, 1, out, *new, *tables, SCALE, 0, False, 0, None, None)
    assert buffer[3].equal(key[0])
    assert_close(out, attend(q, buffer[[6, 1, 3]], buffer[[6, 1, 3], :, :32]))


@pytest.mark.parametrize(
    "form", ["plain", "window", "stored", "no prefix", "bidirectional", "tree", "encoder", "cross"]
)
def test_sglang_extend(form):
    new = {"no prefix": LENGTHS, "tree": [4, 4, 4]}.get(form, NEW)
    keys, encoded = sequences(), sequences([4, 7, 2]) if form in ("encoder", "cross") else None
    options = {"window": 4, "softcap": 2.0, "sinks": torch.arange(4.0)} if form in ("window", "stored") else {}
    options["causal"] = form not in ("bidirectional", "cross")
    if form == "tree":
        options["visible"] = torch.tensor([[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 1, 1]]).bool()
    pool = Pool(keys if form == "stored" else [(k[:-n], v[:-n]) for (k, v), n in zip(keys, new, strict=True)], encoded)
    extend = [torch.cat([kv[i][-n:] for kv, n in zip(keys, new, strict=True)]) for i in range(2)]
    q, out = torch.randn(2, sum(new), HEADS, SIZE)
    lens = torch.tensor(new).int()
    sglang.extend_attention_cpu(
        *(q, *((None, None) if form == "stored" else extend), out, *pool.buffers, 1.0, 1.0, *pool.tables),
        *(lens, lens.cumsum(0) - lens, max(new), SCALE, options.get("softcap", 0), form == "cross"),
        *(options.get("window", 0), pool.encoder_lens, options.get("sinks")),
        *(options["visible"].flatten().repeat(3) if form == "tree" else None, options["causal"]),
    )
    parts = zip(q.split(new), encoded if form == "cross" else keys, strict=True)
    assert_close(out, torch.cat([attend(rows, *kv, **options) for rows, kv in parts]))


def routed(scores, renormalize, bias=None, groups=None, scale=1.0):
    preference = scores if bias is None else scores + bias
    if groups:
        members = preference.view(len(scores), 4, -1)
        ranks = members.topk(1 if bias is None else 2).values.sum(-1)
        preference = members.masked_fill((ranks < ranks.topk(2).values[:, 1:])[..., None], -torch.inf).flatten(1)
    ids = preference.topk(3).indices
    weights = scores.gather(1, ids)
    return scale * (weights / weights.sum(1, keepdim=True) if renormalize else weights), ids.int()


@pytest.mark.parametrize("renormalize", [True, False])
def test_routing(renormalize):
    logits, bias = torch.randn(20, 16), torch.rand(16)
    softmax, sigmoid, start = logits.softmax(1), logits.sigmoid(), (None, logits, 3)
    biased = routed(sigmoid, renormalize, bias, groups=True, scale=2.5)
    for found, expected in [
        (sglang.topk_softmax_cpu(*start, renormalize), routed(softmax, renormalize)),
        (sglang.topk_sigmoid_cpu(*start, renormalize, bias), routed(sigmoid, renormalize, bias)),
        (sglang.grouped_topk_cpu(*start, renormalize, 4, 2, 0, None, None), routed(softmax, renormalize, groups=True)),
        (sglang.biased_grouped_topk_cpu(None, logits, bias, 3, renormalize, 4, 2, 0, 2.5, None), biased),
        (vllm.select_experts(*start, False, renormalize), routed(softmax, renormalize)),
        (vllm.select_experts(*start, True, renormalize, 2, 4), routed(softmax, renormalize, groups=True)),
        (vllm.select_experts(*start, True, renormalize, 2, 4, None, "sigmoid", 2.5, bias), biased),
        (vllm.select_experts(*start, False, renormalize, custom_routing_function=lambda **given: biased), biased),
    ]:
        assert_close(found, expected)


def mixed(x, w1, w2, weights, ids, act, biases=(None, None)):
    both = torch.einsum("th,tknh->tkn", x, w1[ids]) + (0 if biases[0] is None else biases[0][ids])
    if act == "swigluoai":
        gate, up = both[..., ::2].clamp(max=7), both[..., 1::2].clamp(-7, 7)
        inner = gate * (1.702 * gate).sigmoid() * (up + 1)
    else:
        gate, up = both.chunk(2, -1)
        inner = up * (functional.silu(gate) if act == "silu" else functional.gelu(gate, approximate=act[5:] or "none"))
    results = torch.einsum("tkn,tkhn->tkh", inner, w2[ids]) + (0 if biases[1] is None else biases[1][ids])
    return (results * weights[..., None]).sum(1)


def experts():
    weights, ids = torch.randn(5, 4).softmax(1).topk(2)
    return torch.randn(5, 64), torch.randn(4, 64, 64) / 2, torch.randn(4, 64, 32) / 8, weights, ids.int()


@pytest.mark.parametrize(("act", "method"), [("silu", 0), ("swigluoai", 1), ("gelu", 2), ("gelu_tanh", 3)])
def test_dense_experts(act, method):
    x, w1, w2, weights, ids = experts()
    biases, outs, clamp = (
        list(torch.randn(2, 4, 64)),
        torch.empty(2, 5, 64),
        (1.702, 7.0) if method == 1 else (None, None),
    )
    packed = [vllm.cpu_prepack_moe_weight(w, "vec") for w in (w1, w2)]
    vllm.cpu_fused_moe(outs[0], x, *packed, *biases, weights, ids, act, "vec")
    vllm.fused_experts_cpu(outs[1], x, w1, w2, weights, ids, 0, *[None] * 5, *biases, *clamp, act_method=method)
    expected = mixed(x, w1, w2, weights, ids, act, biases)
    assert_close(outs, expected.expand(2, -1, -1), atol=1e-4, rtol=1e-4)
    vllm.cpu_fused_moe(
        outs[0], x, inferop.pack(w1), inferop.pack(w2), *biases, weights[:, :1], ids[:, :1], act, "", True
    )
    assert_close(outs[0], mixed(x, w1, w2, torch.ones(5, 1), ids[:, :1], act, biases), atol=1e-4, rtol=1e-4)
    if act != "gelu_tanh":
        tail = *[None] * 5, *biases, *clamp, True, "gelu" if act == "gelu" else "silu"
        assert (
            sglang.fused_experts_cpu(x, *map(sglang.convert_weight_packed, (w1, w2)), weights, ids, True, 0, *tail) is x
        )
        assert_close(x, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("format", "method", "block"), [("int8", 1, None), ("fp8", 2, [16, 32]), ("mxfp4", 4, None)])
def test_quantised_experts(format, method, block):
    x, w1, w2, weights, ids = experts()
    parts = [inferop.quantize(w, format, block) for w in (w1, w2)]
    expected = mixed(x, *map(inferop.dequantize, parts), weights, ids, "silu")
    scales = [sglang.convert_scale_packed(part.scale.squeeze(-1) if method == 1 else part.scale) for part in parts]
    for matrices, given in (([part.weight for part in parts], scales), (map(inferop.pack, parts), [None, None])):
        tail = None, None, block, None, None, None, None, True
        out = sglang.fused_experts_cpu(x, *matrices, weights, ids, False, method, *given, *tail)
        assert (out - expected).norm() < (0.04 if method == 1 else 5e-5) * expected.norm()


def test_what_is_not_offered_is_refused_by_name():
    x, w1, w2, weights, ids = experts()
    cache, slots = torch.zeros(1, 1, 4, 64, dtype=torch.uint8), torch.arange(5)
    for name, call in {
        "moe_comp_method": lambda: vllm.fused_experts_cpu(x, x, w1, w2, weights, ids, 3, *[None] * 5),
        "kv_cache_dtype": lambda: vllm.cpu_attn_reshape_and_cache(x, x, cache, cache, slots, "", 1, 1, "fp8_e5m2"),
        "key_cache": lambda: vllm.cpu_attn_reshape_and_cache(x, x, cache, cache, slots, ""),
        "inverse": lambda: vllm.rotary_embedding(slots, x, None, 16, x, True, inverse=True),
        "query": lambda: vllm.rotary_embedding(slots, x, None, 48, x, True),
        "num_fused_shared_experts": lambda: sglang.grouped_topk_cpu(x, x, 2, True, 2, 1, 1, None, None),
        "scoring_func": lambda: vllm.select_experts(x, x, 2, False, True, scoring_func="sqrtsoftplus"),
    }.items():
        with pytest.raises((NotImplementedError, ValueError), match=f"^{name} "):
            call()
