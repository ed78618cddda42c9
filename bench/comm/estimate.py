"""Estimates DeepSeek-V3's time for one decoded token on several ranks, and prints the table of docs/parallel.md.

It is a model, not a measurement: each rank reads its weights at the speed of its memory, and then pays for the rounds
of the collectives. Attention's reads of the cache are left out, so it describes a short context.
"""

import argparse
import math
from dataclasses import dataclass

HIDDEN, VOCABULARY, LAYERS, DENSE_LAYERS, EXPERTS, TOP_K = 7168, 129280, 61, 3, 256, 8
MOE_LAYERS = LAYERS - DENSE_LAYERS
TOKEN_BYTES = 2 * HIDDEN

# Weights have 8 bits, but the routers, the head and kv_b_proj 16.
EXPERT_BYTES = 3 * 2048 * HIDDEN
REPEATED_BYTES = LAYERS * (1536 + 576) * HIDDEN + MOE_LAYERS * 2 * EXPERTS * HIDDEN
ATTENTION_BYTES = 128 * (192 * 1536 + 2 * 256 * 512 + 128 * HIDDEN)
SPLIT_BYTES = (
    LAYERS * ATTENTION_BYTES + DENSE_LAYERS * 3 * 18432 * HIDDEN + MOE_LAYERS * EXPERT_BYTES + 2 * VOCABULARY * HIDDEN
)


@dataclass
class Link:
    name: str
    latency: float
    per_message: float
    bytes_per_second: float  # of one host


LINKS = [Link("200 Gb/s RDMA", 2e-6, 0.5e-6, 25e9), Link("25 Gb/s TCP", 25e-6, 5e-6, 3.125e9)]


@dataclass
class Cluster:
    ranks: int
    per_host: int
    link: Link | None = None


CLUSTERS = [Cluster(1, 1), Cluster(2, 2), Cluster(8, 8)]
CLUSTERS += [Cluster(ranks, per_host, link) for ranks, per_host in [(8, 2), (64, 8)] for link in LINKS]


def busiest_rank_experts(ranks: int) -> float:
    """The mean of the most experts that one rank runs, if all sets of TOP_K are equally likely."""
    mean = 0.0
    for most in range(TOP_K):
        ways = [1] + [0] * TOP_K  # to choose so many experts from the ranks so far, with at most `most` from each
        for _ in range(ranks):
            ways = [
                sum(ways[total - own] * math.comb(EXPERTS // ranks, own) for own in range(min(most, total) + 1))
                for total in range(TOP_K + 1)
            ]
        mean += 1 - ways[TOP_K] / math.comb(EXPERTS, TOP_K)
    return mean


def round_seconds(cluster: Cluster, size: float, costs: argparse.Namespace) -> float:
    """A round in which each rank takes `size` bytes from each other."""
    per_byte = (costs.token_us - costs.empty_us) / TOKEN_BYTES
    seconds = 1e-6 * ((cluster.per_host - 1) * costs.empty_us + (cluster.ranks - 1) * size * per_byte)
    if cluster.link:
        remote, link = cluster.ranks - cluster.per_host, cluster.link
        seconds += link.latency + remote * (link.per_message + cluster.per_host * size / link.bytes_per_second)
    return float(seconds)


def all_reduce_seconds(cluster: Cluster, costs: argparse.Namespace) -> float:
    if cluster.ranks <= 2:
        return round_seconds(cluster, TOKEN_BYTES, costs)
    return 2 * round_seconds(cluster, TOKEN_BYTES / cluster.ranks, costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--empty-us", type=float, default=0.25, help="an all-reduce of no bytes on two ranks")
    parser.add_argument("--token-us", type=float, default=3.1, help="one of 14 KB in bf16")
    parser.add_argument("--memory-gbs", type=float, default=100, help="what one rank reads in a second")
    costs = parser.parse_args()
    print("| ranks | hosts | link | one all-reduce, µs | collectives, ms | weights, ms | tokens/s | speed-up |")
    print("|---" * 8 + "|")
    alone = 0.0
    for cluster in CLUSTERS:
        one_sum = all_reduce_seconds(cluster, costs)
        talking = 2 * LAYERS * one_sum + round_seconds(cluster, 4 * VOCABULARY / cluster.ranks, costs)
        experts = MOE_LAYERS * busiest_rank_experts(cluster.ranks) * EXPERT_BYTES
        reading = (REPEATED_BYTES + SPLIT_BYTES / cluster.ranks + experts) / (1e9 * costs.memory_gbs)
        alone = alone or talking + reading
        print(
            f"| {cluster.ranks} | {cluster.ranks // cluster.per_host} | {cluster.link.name if cluster.link else ''} "
            f"| {1e6 * one_sum:.0f} | {1e3 * talking:.1f} | {1e3 * reading:.0f} | {1 / (talking + reading):.1f} "
            f"| {alone / (talking + reading):.1f} |"
        )


if __name__ == "__main__":
    main()
