"""The copies, backtraces and gradients away from the headline sizes: level with the peers, and no cliffs."""

from bench.point import Point, Suite, at
from bench.work.beams import beam_search_decode, gather_tree
from bench.work.copies import gather_idx, multiplex, ragged, repeat
from bench.work.derived import gradient

_BYTES = 8 << 20
_MAX_SLICES = 2**20
_COUNTS = ("skewed", "one_half", "mostly_zero")

# Slices from 1 byte to 1 MB. Those of `_EDGES` are also timed with one more byte, which misaligns them.
_WIDTHS = (1, 3, 100, 2**20 + 1)
_EDGES = (16, 64, 4096)
_FLOAT_SLICES = ((1, "f32"), (3, "bf16"), (128, "f32"), (50257, "bf16"))


def _slices(width: int) -> int:
    return max(2, min(_BYTES // width, _MAX_SLICES))


def _by_width(width: int) -> list[Point]:
    slices = _slices(width)
    return [
        at(gather_idx, (slices, 4, width), "u8"),
        at(multiplex, (slices, width), "u8", inputs=3),
        at(repeat, (slices, width), "u8", times=3),
        at(ragged, (slices, width), "u8", mean=3),
    ]


def _gradients_by_width(width: int, dtype: str) -> list[Point]:
    slices = _slices(4 * width)
    return [
        at(gradient(gather_idx), (slices, 4, width), dtype),
        at(gradient(multiplex), (slices, width), dtype, inputs=3),
        at(gradient(repeat), (slices, width), dtype, times=3),
        at(gradient(ragged), (slices, width), dtype, mean=3),
    ]


def _widths() -> list[Point]:
    return [
        *(point for width in _WIDTHS for point in _by_width(width)),
        *(point.one_more(len(point.shape) - 1) for width in _EDGES for point in _by_width(width)),
        *(point for width, dtype in _FLOAT_SLICES for point in _gradients_by_width(width, dtype)),
    ]


def _gathers() -> list[Point]:
    return [
        at(gather_idx, (8, 4, 1000), "f32"),
        at(gather_idx, (32, 4, 32000), "bf16").tenfold(),
        at(gather_idx, (16, 4, 98304), "bf16", picks=4),
        at(gradient(gather_idx), (16, 4, 98304), "bf16", picks=4),
        *(at(gradient(gather_idx), (64, 256, 128), "f32", picks=n).one_more("picks") for n in (256, 512)),
        *(at(gradient(gather_idx), (16, 256, 128), "f32", picks=n).one_more("picks") for n in (2048, 16384)),
        *at(gradient(gather_idx), (16, 256, 128), "f32", picks=2048).with_each(
            "spread", "skewed", "constant"
        ),
        at(gradient(gather_idx), (1, 256, 128), "f32", picks=16384),
        at(gradient(gather_idx), (1, 50257, 768), "f32", picks=8192, spread="skewed"),
        *(at(gradient(gather_idx), (64, 50257, 1), "f32", picks=n) for n in (50, 2048)),
    ]


def _multiplexes() -> list[Point]:
    return [
        at(multiplex, (64, 2048), "bf16", inputs=1000),
        at(multiplex, (512, 1024), "bf16", inputs=64).one_more("inputs"),
        at(multiplex, (400, 4096), "bf16", inputs=2).tenfold(),
        at(gradient(multiplex), (512, 1024), "bf16", inputs=32),
    ]


def _repeats() -> list[Point]:
    return [
        at(repeat, (2**21,), "bf16", times=2).one_more("times"),
        at(repeat, (4096,), "f32", times=1000),
        at(repeat, (4, 1024), "bf16", times=4),
        at(repeat, (400, 1024), "f32", times=2).tenfold(),
        at(gradient(repeat), (2**19,), "f32", times=8),
        at(gradient(repeat), (4096,), "f32", times=1000),
        at(gradient(repeat), (2, 64), "f32", times=50000),
        *at(ragged, (2**20,), "f32", mean=4).with_each("counts", *_COUNTS),
        *at(ragged, (4096, 512), "f32", mean=4).with_each("counts", *_COUNTS),
        *at(gradient(ragged), (2**20,), "f32", mean=4).with_each("counts", *_COUNTS),
        *at(gradient(ragged), (4096, 512), "f32", mean=4).with_each("counts", *_COUNTS),
        *(at(ragged, (slices,), "i32", mean=8).one_more(0) for slices in (512, 4096)),
        at(gradient(ragged), (1024, 64), "f32", mean=8).one_more(0),
        at(ragged, (64,), "f32", mean=100000),
        at(ragged, (3, 200, 256), "f32", mean=4).tenfold(),
        at(ragged, (32, 200, 256), "f32", mean=4, x="shared"),
        at(gradient(ragged), (32, 200, 256), "f32", mean=4),
    ]


def _beams() -> list[Point]:
    return [
        at(gather_tree, (8, 1, 2)),
        at(gather_tree, (32, 16, 32)).one_more(2),
        at(gather_tree, (64, 4, 1024)),
        at(gather_tree, (600, 30, 4)).tenfold(1),
        at(gather_tree, (100000, 1, 4)),
        at(beam_search_decode, (8, 1, 2)),
        at(beam_search_decode, (64, 30, 5)).tenfold(1),
        at(beam_search_decode, (64, 4, 1024)),
        at(beam_search_decode, (10000, 2, 4)),
        at(gradient(beam_search_decode), (128, 32, 4)),
    ]


# The backtraces' peers compile longest, so they start first.
SUITE = Suite([*_beams(), *_multiplexes(), *_widths(), *_gathers(), *_repeats()], target=0.95)
