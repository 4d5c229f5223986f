"""verify and edit_logits at the sizes of a server, and a sweep of edit_logits for cliffs."""

from bench.point import Suite, at
from bench.work.edits import edit_logits
from bench.work.verify import verify

_V = 151936

SUITE = Suite(
    [
        at(verify, (64, 4, _V), "bf16", filters="p0.9", drafter="model", target=2.8),
        at(verify, (8, 7, 128256), "f32", filters="none", drafter="model", target=3),
        at(verify, (32, 5, _V), "bf16", filters="mixed", drafter="lookup", target=2),
        at(edit_logits, (64, _V), "f32", history=2048, target=3),
        at(edit_logits, (256, _V), "bf16", history=8192, mask="random", target=4),
        at(edit_logits, (256, _V), "bf16", history=1024, mask="grammar"),
        at(edit_logits, (1, _V), "f32", history=1_000_000),
        # Ten times the vocabulary must cost next to nothing.
        at(edit_logits, (64, 100_000), "f32", history=2048, tokens="even").tenfold(1, 1.5),
        at(edit_logits, (64, _V), "f32", history=2048, tokens="even").vary(1.5, tokens="constant"),
        at(edit_logits, (64, _V), "bf16", history=32768).one_more("history"),
        at(edit_logits, (4096, 1000), "f32", history=20).one_more("history"),
        at(edit_logits, (100_000, 18), "f32", history=8, mask="random").tenfold(),
        at(edit_logits, (64, 50256), "bf16", history=512, mask="random").one_more(1),
    ],
    target=1,
    noise=0.03,
)
