"""ragged_dot and expert_layer: real models' layers, other numbers of tokens and experts, and odd widths."""

from bench.point import Suite, at
from bench.work.layers import layer_forward, layer_train, ragged_dot, unchanged_layer

_MODELS = [
    at(layer_train, (8192, 2048, 768), k=8, experts=128, target=1.75),
    at(layer_train, (8192, 4096, 14336), k=2, experts=8, target=1.25),
    at(layer_train, (8192, 2880, 2880), k=4, experts=32, target=1.4),
    at(layer_train, (24576, 1536, 256), k=8, experts=128, target=2.2),
    at(layer_forward, (8192, 2048, 768), k=8, experts=128, target=1.6),
    at(layer_forward, (1, 2048, 768), k=8, experts=128, target=2.6),
    at(layer_forward, (64, 2048, 768), k=8, experts=128, target=1.25),
    at(unchanged_layer, (4096, 1024, 512), k=8, experts=32, target=16),
    at(ragged_dot, (65536, 2048, 1536), experts=128),
    at(ragged_dot, (16384, 4096, 4096), experts=8),
]

_BASE = at(layer_train, (4096, 1024, 512), k=4, experts=64)
_SWEEP = [
    *(at(layer_forward, (n, 1024, 512), k=4, experts=64) for n in (1, 4, 5, 256, 65536)),
    *_BASE.with_each("load", "hot"),
    _BASE.vary(1.5, experts=4),
    at(layer_train, (4096, 1024, 512), k=4, experts=1024),
    at(layer_train, (4096, 1023, 509), k=4, experts=64),
]

# XLA takes its matrix products from cuBLAS, and not from a slow search.
SUITE = Suite(
    [*_MODELS, *_SWEEP],
    target=1,
    noise=0.03,
    compiler_options={"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False},
)
