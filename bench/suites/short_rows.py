"""Sampling and scoring on very many short rows, as in reinforcement learning and classification."""

from bench.point import Suite, at
from bench.work.sampling import filter_logits, sample
from bench.work.scoring import score_tokens_grad, top_log_probs

SUITE = Suite(
    [
        at(sample, (10**6, 18), "f32", filters="none", data="random", target=2),
        at(sample, (65536, 256), "bf16", filters="p0.9", data="random", target=5),
        at(filter_logits, (10**6, 4), "f32", filters="p0.9", data="random", target=8),
        at(score_tokens_grad, (10**6, 18), "f32", target=1.8),
        at(top_log_probs, (500_000, 10), "f32", k=3, target=10),
    ],
    noise=0.03,
)
