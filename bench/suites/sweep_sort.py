"""The sorts, top_k and group_by away from the headline sizes: never slower than a peer, and no cliffs."""

from bench.point import Point, Suite, at
from bench.work.sorts import argsort, group_by, sort, sort_with_indices, top_k

_ELEMENTS = 2**22
_DATA = ("sorted", "reversed", "constant", "masked", "narrow")

# `one_more` pairs straddle the sizes at which an H100 changes kernels: see the calls of take_path in ffi_src.
_SORT_SWITCHES = {
    "f32": (3, 32, 1024, 8192, 8704, 32768),
    "bf16": (1024, 32768),
    "u8": (256,),
    "i32": (163840,),
    "f64": (8192, 8704, 16384),
}


def _rows_of(n: int) -> tuple[int, int]:
    return max(1, _ELEMENTS // n), n


def _sorts() -> list[Point]:
    vocabulary = at(argsort, (16, 151936), "f32")
    return [
        *(at(argsort, _rows_of(n), "f32") for n in (2, 7, 100, 10007, 1000003, 2**24)),
        *(at(argsort, _rows_of(n), d).one_more(1) for d, sizes in _SORT_SWITCHES.items() for n in sizes),
        *(at(argsort, (1, n), "f32") for n in (100, 3001, 30011)),
        *(at(argsort, (4, n), "f32").one_more(1) for n in (4096, 16384)),
        at(argsort, (1, 12_386_304), "f32").one_more(1),
        at(argsort, (1, 9_633_792), "f64").one_more(1),
        at(sort, (1, 14_680_064), "i32").one_more(1),
        at(argsort, (1, 2**25), "f64"),
        *(
            at(argsort, shape, "f32").one_more(0)
            for shape in ((2, 151936), (66, 6007), (87, 20011), (132, 20011))
        ),
        at(argsort, (8, 50257), "f32").tenfold(),
        at(argsort, (4000, 100), "f32").tenfold(),
        *(at(argsort, (16, 151936), dtype) for dtype in ("u8", "f16", "i32", "i64")),
        *(at(argsort, shape, "f32", axis=1) for shape in ((4096, 16, 64), (8, 1000, 333), (1, 100003, 16))),
        *vocabulary.with_each("data", *_DATA),
        *at(argsort, (1024, 3001), "f32").with_each("data", "sorted", "constant"),
        at(sort, (64, 50257), "bf16"),
        at(sort, (1, 2**22), "i32"),
        at(sort_with_indices, (4096, 777), "f16"),
    ]


def _top_ks() -> list[Point]:
    return [
        at(top_k, (2**18, 8), "f32", k=2),
        at(top_k, (8192, 512), "f32", k=8).one_more(1),
        at(top_k, (8192, 512), "f32", k=64).one_more("k"),
        at(top_k, (256, 512), "f32", k=8).one_more("k"),
        at(top_k, (1024, 4095), "f32", k=8).one_more(1),
        at(top_k, (64, 32753), "f32", k=3000).one_more(1),
        *(at(top_k, (16, 151936), "f32", k=k).one_more("k") for k in (1, 256, 2048, 151936 // 32)),
        *(at(top_k, (rows, 16384), "f64", k=1025).one_more(1) for rows in (4, 64, 1024)),
        at(top_k, (512, 32768), "f32", k=3000).one_more(1),
        at(top_k, (64, 90096), "f32", k=4096).one_more(1),
        at(top_k, (16, 151936), "f64", k=1024).one_more("k"),
        *(at(top_k, (16, n), d, k=n // 100) for n in (151936, 10**6) for d in ("u8", "bf16", "f64")),
        at(top_k, (64, 20000), "f32", k=10000).one_more("k"),
        at(top_k, (16, 151936), "f32", k=20000),
        at(top_k, (1, 2**24), "f32", k=100),
        at(top_k, (8, 50257), "bf16", k=50).tenfold(),
        *(at(top_k, (16, 151936), dtype, k=50) for dtype in ("u8", "f16", "i32", "f64")),
        *at(top_k, (64, 100003), "f32", k=50).with_each("data", *_DATA),
        *at(top_k, (64, 100003), "bf16", k=4096).with_each("data", "constant", "narrow"),
    ]


def _group_bys() -> list[Point]:
    return [
        at(group_by, (64,), groups=8),
        at(group_by, (4096, 256), groups=8).one_more(1),
        at(group_by, (8192,), groups=64).one_more(0),
        at(group_by, (100003,), groups=4096).one_more("groups"),
        at(group_by, (100003,), groups=65535).one_more("groups"),
        at(group_by, (16, 4099), groups=64).tenfold(),
        *at(group_by, (2**20,), groups=256).with_each("data", "sorted", "constant"),
    ]


SUITE = Suite([*_sorts(), *_top_ks(), *_group_bys()], target=1)
