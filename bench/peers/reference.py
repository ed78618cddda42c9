"""What each workload should give, in f64 and for a sample of its tokens, and how far a side's result is from that."""

import hashlib
import io
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from . import inputs, models
from .files import write_whole
from .inputs import Inputs
from .interface import Array, Places, Workload

SAMPLED_TOKENS = 12
Results = dict[str, Array]


def sample(w: Workload) -> Array:
    """The first token, the last and some between. Routing is cheap enough to check whole."""
    if w.op == "moe_route" or w.rows <= SAMPLED_TOKENS:
        return np.arange(w.rows)
    between = inputs.generator("sample").choice(np.arange(1, w.rows - 1), SAMPLED_TOKENS - 2, replace=False)
    return np.sort([0, *between, w.rows - 1])


def wide(array: Array) -> Array:
    return np.asarray(array, np.float64)


def normalised(x: Array, weight: Array) -> Array:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + inputs.EPS) * weight


def softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def gated(gate_up: Array) -> Array:
    gate, up = np.split(gate_up, 2, -1)
    return gate / (1 + np.exp(-gate)) * up


def rotated(heads: Array, given: Inputs, at: Array, interleaved: bool = False) -> Array:
    half = heads.shape[-1] // 2
    first, second = (np.s_[..., 0::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :half], np.s_[..., half:])
    cos, sin = np.split(wide(given["cos_sin"][given["positions"][at], None]), 2, -1)
    turned = (heads[first] + 1j * heads[second]) * (cos + 1j * sin)
    out = np.empty(heads.shape)
    out[first], out[second] = turned.real, turned.imag
    return out


def norm_rope_cache(w: Workload, given: Inputs, at: Array) -> Results:
    q, k, v = np.split(wide(given["qkv"][at]).reshape(len(at), -1, w.head_size), [w.q_heads, -w.kv_heads], 1)
    q, k = normalised(q, given["q_norm"]), normalised(k, given["k_norm"])
    return {"q": rotated(q, given, at), "k": rotated(k, given, at), "v": v}


def rms_norm(w: Workload, given: Inputs, at: Array) -> Results:
    total = wide(given["x"][at]) + (given["residual"][at] if w.residual else 0)
    return {"out": normalised(total, given["weight"]), **({"residual": total} if w.residual else {})}


def attention(w: Workload, given: Inputs, at: Array) -> Results:
    ends, out = np.cumsum(w.query_counts), []
    for token in at:
        sequence = np.searchsorted(ends, token, "right")
        end = w.context - (ends[sequence] - 1 - token)
        k, v = (wide(given[name][sequence, :, max(0, end - w.window) if w.window else 0 : end]) for name in "kv")
        q = wide(given["q"][token]).reshape(w.kv_heads, -1, w.head_size)
        out.append(softmax(q @ k.transpose(0, 2, 1) / w.head_size**0.5) @ v)
    return {"out": np.stack(out)}


def mla_attention(w: Workload, given: Inputs, at: Array) -> Results:
    cache = wide(given["cache"])
    return {"out": softmax(given["q"][at] @ cache.T * inputs.MLA_SCALE) @ cache[:, : w.head_size]}


def mla_preprocess(w: Workload, given: Inputs, at: Array) -> Results:
    compressed, latent, key = np.split(wide(given["x"][at]) @ given["w_down"].T, [w.n, w.n + w.head_size], 1)
    heads = (normalised(compressed, given["q_norm"]) @ given["w_up"].T).reshape(len(at), w.q_heads, -1)
    return {
        "q_latent": np.einsum("thn,hcn->thc", heads[..., : inputs.MLA_PLAIN], given["w_uk_t"]),
        "q_rope": rotated(heads[..., inputs.MLA_PLAIN :], given, at, True),
        "cached": np.hstack([normalised(latent, given["kv_norm"]), rotated(key[:, None], given, at, True)[:, 0]]),
    }


def spread(w: Workload, ids: Array, weights: Array) -> Results:
    """A weight for every expert, so that the order of the chosen ones does not matter."""
    routing = np.zeros((w.tokens, w.experts))
    np.put_along_axis(routing, ids.reshape(w.tokens, -1).astype(np.int64), weights.reshape(w.tokens, -1), 1)
    return {"routing": routing}


def moe_route(w: Workload, given: Inputs, at: Array) -> Results:
    scores = preferences = softmax(wide(given["logits"]))
    if w.groups:
        scores = 1 / (1 + np.exp(-wide(given["logits"])))
        grouped = (scores + given["bias"]).reshape(w.tokens, w.groups, -1)
        ranks = np.sort(grouped)[..., -2:].sum(-1).argsort().argsort()
        preferences = np.where(ranks[..., None] >= w.groups // 2, grouped, -np.inf).reshape(w.tokens, -1)
    ids = preferences.argsort()[:, -w.top_k :]
    chosen = np.take_along_axis(scores, ids, 1)
    return spread(w, ids, chosen / chosen.sum(1, keepdims=True) * (inputs.ROUTED_SCALE if w.groups else 1))


def moe_experts(w: Workload, given: Inputs, at: Array) -> Results:
    x, ids, weights = wide(given["x"][at]), given["routings"][0][at], given["expert_weights"][at]
    out = np.zeros_like(x)
    for e in range(inputs.DISTINCT_EXPERTS):
        share = (weights * (ids % inputs.DISTINCT_EXPERTS == e)).sum(1, keepdims=True)
        out += share * (gated(x @ given["gate_up"][e].values().T) @ given["down"][e].values().T)
    return {"out": out}


FORMULAS: dict[str, Callable[[Workload, Inputs, Array], Results]] = {
    "rope": lambda w, given, at: {name: rotated(given[name][at], given, at) for name in "qk"},
    "gated_activation": lambda w, given, at: {"out": gated(wide(given["gate_up"][at]))},
    "scale_add": lambda w, given, at: {"out": wide(given["a"][at]) + given["b"][at]},
    "gather_rows": lambda w, given, at: {"out": given["table"][given["ids"][at]]},
    "kv_write": lambda w, given, at: {name: given[name][at] for name in "kv"},
    "cache_gather": lambda w, given, at: {"out": given["cache"][given["slots"][at]]},
    "cache_copy": lambda w, given, at: {"out": given["cache"][given["src_slots"][at]]},
    "merge_attention": lambda w, given, at: {
        "out": (softmax(wide(given["lses"][:, at]), 0)[..., None] * given["outs"][:, at]).sum(0)
    },
    "linear": lambda w, given, at: {"out": wide(given["x"][at]) @ given["weight"].values().T},
} | {
    f.__name__: f for f in (norm_rope_cache, rms_norm, attention, mla_attention, mla_preprocess, moe_route, moe_experts)
}


def expected(w: Workload, places: Places) -> Mapping[str, Array]:
    if w.op == "model":
        return models.expected(w, places)
    recipe = repr(w) + np.__version__ + Path(__file__).read_text() + Path(inputs.__file__).read_text()
    path = places.peers / "expected" / f"{w.name}.{hashlib.sha256(recipe.encode()).hexdigest()[:12]}.npz"
    if not path.exists():
        content = io.BytesIO()
        np.savez(content, **FORMULAS[w.op](w, inputs.make(w), sample(w)))
        write_whole(path, content.getvalue())
    return dict(np.load(path))


def error(w: Workload, results: Mapping[str, Array], wanted: Mapping[str, Array]) -> float:
    """The worst sampled token's distance from its expected values, over their length."""
    if w.op == "moe_route":
        results = spread(w, results["expert_ids"], results["expert_weights"])
    errors = []
    for name, values in wanted.items():
        rows = wide(values).reshape(len(values), -1)
        found = results[name].reshape(rows.shape) if w.op == "model" else results[name].reshape(w.rows, -1)[sample(w)]
        errors.append((np.linalg.norm(found - rows, axis=1) / np.linalg.norm(rows, axis=1)).max())
    return float(np.max(errors))


def tolerance(w: Workload) -> float:
    """The experts round their activations twice, the second time values with long tails."""
    if w.op == "model":
        return models.tolerance(w)
    return 0.03 if w.format == "dense" else 0.05 if w.op == "linear" else 0.15
