"""The rows that the docs show."""

from bench.clocks import StepClock
from bench.point import Suite, at
from bench.suites import experts
from bench.work import programs
from bench.work.beams import beam_search_decode, gather_tree
from bench.work.copies import gather_idx, multiplex, ragged, repeat
from bench.work.derived import gradient, in_loop
from bench.work.sorts import argsort, group_by, sort, sort_with_indices, top_k

OPS = Suite(
    [
        at(gather_idx, (64, 64, 32000), "bf16", target=1),
        at(gather_idx, (256, 8, 151936), "f32", target=1),
        at(gather_idx, (1024, 8, 50257), "bf16", target=1.12),
        at(gather_idx, (2**20, 16, 8), "f32", target=1.05),
        at(gradient(gather_idx), (256, 16, 50257), "bf16", target=2.2),
        at(gradient(gather_idx), (64, 50257, 1), "f32", picks=2048, target=0.7),
        at(gradient(gather_idx), (1, 256, 128), "f32", picks=16384, target=0.8),
        at(gradient(gather_idx), (1, 32000, 1024), "f32", picks=16384, spread="skewed", target=1.3),
        at(gradient(gather_idx), (1, 100000, 64), "f32", picks=10**6, target=1.2),
        at(repeat, (8, 4096, 8, 128), "bf16", axis=2, times=4, target=1.4),
        at(repeat, (32, 1500, 1280), "f16", axis=0, times=5, target=1.4),
        at(repeat, (8192, 8192), "bf16", axis=1, times=3, target=1.27),
        at(repeat, (32, 1080, 1920, 3), "u8", axis=2, times=2, target=2.2),
        at(ragged, (256,), "i32", mean=512, target=2.4),
        at(ragged, (2**22,), "f32", mean=8, target=5.5),
        at(ragged, (2**22,), "f32", mean=8, counts="skewed", target=7),
        at(ragged, (16384, 4096), "bf16", mean=4, target=1.15),
        at(ragged, (64, 256, 384), "f32", mean=8, target=1.2),
        at(gradient(ragged), (16384, 4096), "bf16", mean=4, target=2.5),
        at(gradient(ragged), (65536, 128), "f32", mean=16, counts="skewed", target=9),
        at(multiplex, (16384, 4096), "bf16", inputs=2, target=1.22),
        at(multiplex, (16384, 4096), "bf16", inputs=8, target=1.25),
        at(multiplex, (8192, 1024), "f32", inputs=32, target=2.1),
        at(multiplex, (2**21, 16), "f32", inputs=4, target=1),
        at(gather_tree, (128, 64, 4), target=3.9),
        at(gather_tree, (448, 16, 5), target=3.7),
        at(gather_tree, (2048, 256, 8), target=3.1),
        at(beam_search_decode, (256, 32, 4), target=5.3),
        at(beam_search_decode, (1024, 128, 8), target=5),
        at(sort_with_indices, (262144, 8), "f32", target=19),
        at(sort_with_indices, (65536, 64), "f32", target=8.1),
        at(sort_with_indices, (16384, 256), "f32", target=4.3),
        at(sort_with_indices, (4096, 1000), "f32", target=3.2),
        at(sort_with_indices, (1024, 4096), "f32", target=3),
        at(sort_with_indices, (256, 32000), "f32", target=5.1),
        at(sort_with_indices, (1, 151936), "f32", target=2.2),
        at(sort_with_indices, (8, 50257), "f32", target=3.6),
        at(sort_with_indices, (64, 151936), "f32", target=3.7),
        at(sort_with_indices, (64, 151936), "bf16", target=4.5),
        at(sort_with_indices, (64, 50257), "f32", data="narrow", target=4.6),
        at(sort_with_indices, (1024, 4096), "f32", axis=0, target=4.4),
        at(sort_with_indices, (131072,), "i32", data="256values", target=3.8),
        at(sort_with_indices, (2**25,), "f32", target=2),
        at(sort_with_indices, (1024, 4096), "f64", target=2.8),
        at(sort_with_indices, (2**20,), "f32", target=2.3),
        at(sort_with_indices, (16, 10**6), "f32", target=3.5),
        at(sort_with_indices, (2**23,), "f64", target=2.4),
        at(sort, (2**22,), "i32", target=1.8),
        at(sort, (2**25,), "f32", target=2.1),
        at(sort, (64, 100000), "f32", target=4),
        at(sort, (4096, 4096), "f32", target=3.3),
        at(top_k, (1, 151936), "f32", k=50, target=3),
        at(top_k, (64, 151936), "f32", k=50, target=3.1),
        at(top_k, (256, 151936), "bf16", k=50, target=3.7),
        at(top_k, (64, 50257), "bf16", k=50, data="narrow", target=6.8),
        at(top_k, (16, 201028), "f32", k=8, target=2.3),
        at(top_k, (16384, 256), "f32", k=8, target=2.5),
        at(top_k, (64, 131072), "f32", k=2048, target=5),
        at(group_by, (2048,), groups=128, target=4.4),
        at(group_by, (131072,), groups=256, target=8.5),
    ],
    noise=0.03,
)

CPU = Suite(
    [
        at(argsort, (2**20,), "f32", target=8),
        at(argsort, (8, 50257), "f32", target=8),
        at(argsort, (8, 50257), "bf16", target=12),
        at(argsort, (256, 4096), "f32", target=8),
        at(argsort, (16384, 64), "f32", target=5),
        at(argsort, (100, 10000), "f32", axis=0, target=4),
        at(top_k, (8, 151936), "f32", k=50, target=2),
        at(top_k, (8, 50257), "bf16", k=50, target=30),
        at(top_k, (4096, 256), "f32", k=8, target=3),
        at(group_by, (131072,), groups=256, target=15),
        at(ragged, (2**20,), "f32", mean=4, target=3),
        at(ragged, (2048, 512), "f32", mean=4, target=1),
        at(repeat, (1024, 8, 128), "f32", axis=1, times=4, target=1),
        at(gather_idx, (64, 8, 32000), "f32", target=1),
        at(multiplex, (1024, 2048), "f32", inputs=8, target=1),
        at(repeat, (8192, 8, 128), "f32", axis=1, times=4, target=1),
        *(at(gather_idx, (2**20, 4, width), "u8", target=1) for width in (1, 3)),
        *(at(repeat, shape, "u8", times=3, target=1) for shape in ((2**20,), (2**20, 1), (2**20, 3))),
        at(multiplex, (2**20, 3), "u8", inputs=3, target=1),
        *experts.CPU_POINTS,
        at(argsort, (400000,), "f32").tenfold(max_growth=15),
        at(argsort, (2000, 64), "f32").tenfold(max_growth=15),
        at(top_k, (8, 150000), "f32", k=50).tenfold(1, max_growth=15),
        at(group_by, (100000,), groups=256).tenfold(max_growth=15),
        at(ragged, (100000,), "f32", mean=4).tenfold(max_growth=15),
    ],
    noise=0.1,
)

FUSION = Suite(
    [
        at(in_loop(gather_idx), (64, 64, 32000), "bf16"),
        at(in_loop(gather_idx), (64, 4, 98304), "bf16", picks=4),
        at(in_loop(multiplex), (16384, 4096), "bf16", inputs=2),
        at(in_loop(multiplex), (4096, 1024), "f32", inputs=32),
        at(in_loop(repeat), (8, 4096, 8, 128), "bf16", axis=2, times=4),
        at(in_loop(repeat), (4096, 4096), "bf16", axis=1, times=3),
        at(in_loop(ragged), (256,), "f32", mean=512),
        at(in_loop(ragged), (2**22,), "f32", mean=8),
        at(in_loop(ragged), (8192, 4096), "bf16", mean=4),
    ]
)

PROGRAMS = Suite(
    [
        at(programs.top_p_with_layers, (64, 151936)),
        at(programs.routing, (16384, 256), k=8, target=2),
        at(programs.routing, (4096, 32), k=8),
        at(programs.regulator, (64, 256, 384), frames=2048, target=2),
        at(programs.regulator_with_layers, (64, 256, 384), frames=2048),
    ],
    clock=StepClock,
    # Both sides take their matrix products from cuBLAS, not from a slow search that may end differently.
    compiler_options={"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False},
)
