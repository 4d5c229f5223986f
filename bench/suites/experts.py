"""route, dispatch and combine: real models' sizes, and their neighbours."""

from bench.point import Point, Suite, at
from bench.work.experts import combine, dispatch, experts_train

_MODELS = [
    at(dispatch, (16384, 4096), "bf16", k=8, experts=128, target=1.35),
    at(combine, (16384, 4096), "bf16", k=8, experts=128, target=1.08),
    at(dispatch, (128, 7168), "bf16", k=8, experts=256, target=1.35),
    at(combine, (128, 7168), "bf16", k=8, experts=256, target=1.7),
    at(experts_train, (8192, 2048), "bf16", k=8, experts=128, target=1.17),
    at(experts_train, (16384, 4096), "bf16", k=2, experts=8, target=1.03),
    at(experts_train, (8192, 2880), "bf16", k=4, experts=32, target=1.08),
]


def _sweep() -> list[Point]:
    base = at(experts_train, (4096, 2048), "bf16", k=4, experts=64, target=1)
    return [
        *(
            at(f, (n, 7168), "bf16", k=8, experts=256, target=1)
            for n in (1, 16, 256)
            for f in (dispatch, combine)
        ),
        base.one_more(0),
        base.one_more(1),
        base.one_more("k"),
        base.vary(1.5, experts=1024),
        *base.with_each("load", "hot"),
        *(at(experts_train, (4096, 2048), "bf16", k=k, experts=64, target=1) for k in (1, 16)),
        at(experts_train, (4096, 2048), "f32", k=4, experts=64, target=1),
        at(experts_train, (65536, 64), "bf16", k=2, experts=16, target=1),
    ]


SUITE = Suite([*_MODELS, *_sweep()], noise=0.03)

#: For the suite of the CPU.
CPU_POINTS = [
    at(f, shape, dtype, k=k, experts=64, target=1)
    for shape, dtype, k in (((2048, 1024), "f32", 2), ((1024, 1024), "bf16", 8), ((16, 2048), "f32", 8))
    for f in (dispatch, combine, experts_train)
]
