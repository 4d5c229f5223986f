"""score_tokens and top_log_probs: the sizes of training and serving, and a sweep for cliffs."""

from bench.point import Suite, at
from bench.work.scoring import score_shared_rows, score_tokens, score_tokens_grad, top_log_probs

_V = 151936

SUITE = Suite(
    [
        at(score_tokens, (4096, _V), "bf16", target=2.3),
        at(score_tokens_grad, (4096, _V), "bf16", target=1.5),
        at(top_log_probs, (256, 50257), "f32", k=8, target=3.2),
        at(top_log_probs, (64, _V), "bf16", k=20, target=4.2),
    ],
    noise=0.03,
)

_DATA = ("sorted", "reversed", "constant", "masked", "narrow")

# Neighbours straddle the sizes at which an H100 changes kernels, or rows stop being aligned.
SWEEP = Suite(
    [
        *(
            at(build, (min(10**6, 2**25 // n), n), "f32").one_more(1)
            for build in (score_tokens, score_tokens_grad)
            for n in (1, 16, 32, 384, 1024, 2048)
        ),
        *(at(score_tokens, (rows, 18), "bf16").tenfold() for rows in (1, 100_000)),
        *(at(top_log_probs, (10**6, n), "f32", k=1).one_more(1) for n in (1, 16, 32)),
        at(top_log_probs, (65536, 256), "bf16", k=5).one_more("k"),
        at(score_shared_rows, (64, _V), "bf16", tokens=2).one_more("tokens"),
        *(at(score_shared_rows, (1, n), "f32", tokens=100_000) for n in (1000, _V)),
        at(score_tokens, (4096, 1000), "f16").one_more(1),
        at(score_tokens, (1055, 2048), "f32").one_more(0),
        at(score_tokens, (1, 300_000), "bf16").tenfold(),
        at(score_tokens, (410, 50257), "f32").tenfold(),
        *at(score_tokens, (64, _V), "bf16").with_each("data", "constant", "masked"),
        at(score_tokens_grad, (512, 32000), "f16").one_more(1),
        at(score_tokens_grad, (8, 300_000), "f32"),
        at(top_log_probs, (4096, 1024), "f32", k=5).one_more(1),
        at(top_log_probs, (1, 300_000), "f32", k=5).tenfold(),
        at(top_log_probs, (410, 32000), "f16", k=20).tenfold(),
        at(top_log_probs, (64, _V), "bf16", k=256).one_more("k"),
        at(top_log_probs, (16, 2**19), "f32", k=20).one_more(1),
        *at(top_log_probs, (64, 100_003), "f32", k=50).with_each("data", *_DATA),
    ],
    target=1,
)
