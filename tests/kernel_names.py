"""The names of the kernel paths, as they stand in the sources."""

import re
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "ffi_src"


def _code_for(platform):
    files = [p for layer in ("base", "engines", "ops") for p in (SOURCES / layer).rglob("*.*")]
    own = [p for p in files if ("cpu" in p.relative_to(SOURCES).parts) == (platform == "cpu")]
    return re.sub(r"(//|#include).*", "", "".join(p.read_text() for p in own))


def names_in(code):
    """Every string like "op.kernel" is a name, since some reach take_path in a variable."""
    return set(re.findall(r'"(\w+(?:\.\w+)+)"', code))


def all_names(platform):
    return names_in(_code_for(platform))


def optional_names(platform):
    """Those that choose between kernels, and neither only record one nor ask for bad luck."""
    code = re.sub(r"note_path\([^;]*", "", _code_for(platform))
    return {name for name in names_in(code) if not name.startswith("luck.")}
