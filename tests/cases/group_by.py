"""group_by."""

import arithmetic
import numpy as np
import samples
from calls import Call, N, Work, X, ints, some_ids

from cases.sort import numpy_argsort


def numpy_group_by(ids, num_groups):
    groups = np.where(arithmetic.valid(ids, num_groups), arithmetic.clamped(ids, num_groups), num_groups)
    sizes = np.zeros((*ids.shape[:-1], num_groups), np.int32)
    for row in np.ndindex(ids.shape[:-1]):
        sizes[row] = np.bincount(groups[row], minlength=num_groups + 1)[:-1]
    order = numpy_argsort(groups)
    return order, numpy_argsort(order), sizes


def check_group_by(backend, shape, groups, id_dtype=np.int32, used=None, hostile=0.1, seed=0):
    ids = samples.ids(np.random.default_rng(seed), shape, used or groups, id_dtype, hostile)
    backend.check(lambda ops, ids: ops.group_by(ids, groups), ids, want=numpy_group_by(ids, groups))


CALLS = {
    "group_by": Call(
        lambda m, i: m.group_by(i, 5), lambda i: numpy_group_by(i, 5), (ints(5, "b", "c", 20),), False
    ),
}


PATHS = [
    (check_group_by, (600, 50), 8),
    (check_group_by, (2, 3000), 100),
    (check_group_by, (50_000,), 200, np.uint8),
    (check_group_by, (2, 9000), 100_000),
    (check_group_by, (8_000_000,), 5000, np.int16),  # over half of 60 MB of L2
]


WORK = {
    "group_by": Work(lambda ops, ids: ops.group_by(ids, 200), some_ids(200, 200_000)),
    "group_by_sorting": Work(lambda ops, ids: ops.group_by(ids, 9000), some_ids(9000, 200_000)),
}


ERRORS = [
    ("group_by", (X, 2), {}, TypeError, "ids has dtype float32"),
    ("group_by", (1, 2), {}, ValueError, r"ids has shape \(\)"),
    ("group_by", (N, 2**31), {}, ValueError, "num_groups is 2147483648"),
]
