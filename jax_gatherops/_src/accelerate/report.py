"""Tells the ``jax_gatherops`` logger what becomes of each sort."""

import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import source_info_util

from jax_gatherops._src.accelerate.border import reason_to_leave

_logger = logging.getLogger("jax_gatherops")

# These frames lie between the user's code and JAX, and are no source lines.
source_info_util.register_exclusion(os.path.dirname(__file__))


class Site(NamedTuple):
    """A sort in a program."""

    name: str
    avals: Sequence[Any]
    params: dict[str, Any]
    source: source_info_util.SourceInfo | None  # None: the line that is being traced


def _platform() -> str:
    chosen = jax.config.jax_default_device
    device = chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
    return "cuda" if "cuda" in device.client.platform_version.lower() else device.platform


def report(sites: Iterable[Site]) -> None:
    if not _logger.isEnabledFor(logging.INFO):
        return
    for name, avals, params, source in sites:
        platform = _platform()
        reason = reason_to_leave(platform, avals, params)
        _logger.info(
            "accelerate: %s of %s at %s: %s",
            name,
            ", ".join(a.str_short() for a in avals),
            source_info_util.summarize(source or source_info_util.current()),
            f"left to XLA on {platform}, because {reason}" if reason else f"replaced on {platform}",
        )
