"""What the tests know of each op, in one module for each. The tests that all ops share collect its tables.

A module has the op in NumPy (``numpy_*``), checks of random data against that on every kernel (``check_*``),
and these tables:

- ``CALLS``: small ``Call``s, for the tests of transformations, sharding and export.
- ``PATHS``: checks with their arguments that reach every kernel. compute-sanitizer runs them too.
- ``WORK``: ``Work`` at sizes that need scratch and many blocks, for whole programs, graphs and long queues.
- ``ERRORS``: wrong arguments, with the error that each gives.
"""

import importlib
import pkgutil


def by_op(table):
    names = (info.name for info in pkgutil.iter_modules(__path__))
    return {name: getattr(importlib.import_module(f"{__name__}.{name}"), table) for name in names}


def by_name(table):
    return {name: entry for entries in by_op(table).values() for name, entry in entries.items()}


def listed(table):
    return [entry for entries in by_op(table).values() for entry in entries]
