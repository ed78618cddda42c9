"""attn_implementation="inferop". Importing this module registers it."""

from functools import lru_cache
from typing import Any

import torch
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask
from transformers.modeling_utils import AttentionInterface

from .. import _operators
from .common import refuse_gradients, with_dense_rows

NAME = "inferop"
CONTEXT = "_inferop_context"  # an attribute that accelerate() gives modules
_PLAN = "_inferop_plan"

Plan = dict[str, Any]  # the arguments of `attention` that say which keys each query sees


def _indices(values: Any) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int64, device="cpu")


@lru_cache(maxsize=16)
def _plain_plan(batch: int, queries: int, keys: int, causal: bool) -> Plan:
    """Each sequence's keys are one block of a paged cache, so transformers' cache is read in place."""
    return {
        "q_starts": _indices(range(0, (batch + 1) * queries, queries)),
        "block_table": _indices(range(batch)).unsqueeze(1),
        "kv_lens": _indices([keys] * batch),
        "causal": causal,
    }


def _masked_plan(visible: torch.Tensor) -> Plan:
    """For any mask [batch, queries, keys]. Tiles are skipped beyond each query's last key, or outside a window."""
    batch, queries, keys = visible.shape
    plan = _plain_plan(batch, queries, keys, True)
    rows = visible.contiguous().view(-1, keys).view(torch.uint8)
    counts = rows.sum(1)
    first, last = rows.argmax(1), keys - 1 - rows.flip(1).argmax(1)
    window = int(counts.max())
    own = torch.arange(keys - queries, keys, device="cpu").repeat(batch)
    causal = last.equal(own) and counts.equal(last - first + 1)
    if causal and first.equal((own - window + 1).clamp(min=0)):
        return plan | {"sliding_window": window}
    return plan | {"draft_mask": rows, "draft_lens": plan["kv_lens"], "last_visible": last * (counts > 0)}


def _visible_keys(mask: torch.Tensor, batch: int, queries: int, keys: int) -> torch.Tensor | None:
    """None if the mask differs between heads, or adds more than 0 and -infinity to the logits."""
    if mask.dim() != 4 or mask.shape[1] != 1:
        return None
    mask = mask[:, 0, :, :keys]
    visible = mask if mask.dtype == torch.bool else mask == 0
    if mask.dtype != torch.bool and not (visible | (mask <= torch.finfo(mask.dtype).min)).all():
        return None
    return visible.expand(batch, queries, keys)


def _plan(mask: torch.Tensor | None, batch: int, queries: int, keys: int, causal: bool) -> Plan | None:
    if mask is None:
        # Without a mask, further keys than queries are the empty end of a static cache.
        causal = causal and queries > 1
        return _plain_plan(batch, queries, min(queries, keys) if causal else keys, causal)
    plans = getattr(mask, _PLAN, {})
    sizes = batch, queries, keys
    if sizes not in plans:
        visible = _visible_keys(mask, *sizes)
        plans[sizes] = None if visible is None else _masked_plan(visible)
    return plans[sizes]


def make_mask(*arguments: Any, **options: Any) -> torch.Tensor | None:
    """SDPA's mask, with room for its plan: nobody changes it, so the layers can share one."""
    mask = sdpa_mask(*arguments, **options)
    if mask is not None:
        setattr(mask, _PLAN, {})
    return mask


def attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if dropout:
        raise ValueError(f"inferop: attention dropout is {dropout}, expected 0: call model.eval()")
    batch, heads, queries, size = query.shape
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    plan = _plan(attention_mask, batch, queries, key.shape[2], bool(causal))
    if plan is None or options.get("position_bias") is not None:
        if options.get("s_aux") is not None:
            raise NotImplementedError("inferop: attention with sinks takes only a mask of visible keys, for all heads")
        return sdpa_attention_forward(module, query, key, value, attention_mask, 0.0, scaling, is_causal, **options)
    out = _operators.attention(
        with_dense_rows(query).transpose(1, 2).reshape(-1, heads, size),
        k_cache=with_dense_rows(key).transpose(1, 2),
        v_cache=with_dense_rows(value).transpose(1, 2),
        scale=scaling,
        softcap=options.get("softcap"),
        sinks=options.get("s_aux"),
        context=module.__dict__.get(CONTEXT),
        **plan,
    )
    return refuse_gradients(out.view(batch, queries, heads, -1), query, key, value), None


AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, make_mask)
