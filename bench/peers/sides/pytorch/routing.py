from functools import partial

import torch

from ... import inputs
from ...interface import Job, Runner, Variants
from .common import Tensor, Wrap, compiled, eager, rotating, tensor


def build(job: Job, wrap: Wrap) -> Runner:
    w, given = job.workload, inputs.make(job.workload)
    top_k, groups = w.top_k, w.groups
    bias = tensor(given["bias"]) if groups else None

    def by_softmax(logits: Tensor) -> tuple[Tensor, Tensor]:
        """A softmax of the best logits alone equals renormalised scores."""
        best, ids = logits.topk(top_k, sorted=False)
        return ids, best.softmax(-1)

    def by_groups(logits: Tensor) -> tuple[Tensor, Tensor]:
        scores = logits.sigmoid()
        preferences = (scores + bias).view(len(logits), groups, -1)
        best, at = preferences.max(-1, keepdim=True)  # twice this is faster than topk
        second = preferences.scatter(-1, at, -torch.inf).amax(-1, keepdim=True)
        closed = (best + second).topk(groups - groups // 2, 1, largest=False, sorted=False).indices
        preferences.scatter_(1, closed.expand(-1, -1, preferences.shape[-1]), -torch.inf)
        ids = preferences.flatten(1).topk(top_k, sorted=False).indices
        weights = scores.gather(1, ids)
        return ids, weights.mul_(inputs.ROUTED_SCALE / weights.sum(-1, keepdim=True))

    copies = [[tensor(given["logits"])] for _ in range(job.copies)]
    return rotating(
        wrap(by_groups if groups else by_softmax), copies, lambda out: {"expert_ids": out[0], "expert_weights": out[1]}
    )


def variants(job: Job) -> Variants:
    return {"eager f32": partial(build, job, eager), "compiled f32": partial(build, job, compiled)}
