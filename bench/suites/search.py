"""reorder, and whole beam searches."""

from bench.clocks import WallClock
from bench.point import Suite, at
from bench.work.search import beam_search, reorder

SEARCH = Suite(
    [
        at(beam_search, (32, 4, 448, 64, 50257), copies="whole", target=2.3),
        at(beam_search, (32, 4, 448, 64, 50257), copies="after_prompt"),
        # Like a speech model's: hardly a prompt, and a long output.
        at(beam_search, (32, 5, 4, 224, 51865), copies="whole"),
    ],
    clock=WallClock,
    # Both sides take their matrix products from cuBLAS, not from a slow search that may end differently.
    compiler_options={"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False},
)

REORDER = Suite(
    [
        at(reorder, (32, 4, 448, 1280), "bf16", target=3.7),
        at(reorder, (8, 16, 1024, 1024), "bf16", stop=512, target=3.7),
        at(reorder, (32, 4, 1024, 1024), "bf16", stop=700, last=16, target=55),
        at(reorder, (1, 5, 448, 1280), "f32"),
        at(reorder, (2, 1024, 64, 256), "bf16"),
        at(reorder, (4096, 4, 64, 1), "i32"),
        at(reorder, (100_000, 4, 1, 4), "f32").tenfold(),
        at(reorder, (20_000, 4, 64, 8), "bf16", stop=40, last=4),
        at(reorder, (32, 4, 448, 1280), "bf16").one_more(1),
        at(reorder, (32, 4, 447, 1280), "bf16").one_more(3),
    ],
    target=1,
    noise=0.03,
)
