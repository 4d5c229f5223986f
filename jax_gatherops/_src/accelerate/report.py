"""Tells the ``jax_gatherops`` logger what becomes of each op, at the moment when that is decided."""

import contextlib
import contextvars
import logging
import os
from collections.abc import Iterator
from typing import NamedTuple

import jax
from jax.extend import source_info_util
from jax.extend.core import Jaxpr

from jax_gatherops._src.accelerate.rules.rule import Rule

_logger = logging.getLogger("jax_gatherops")

# These frames lie between the user's code and JAX, and are no source lines.
source_info_util.register_exclusion(os.path.dirname(__file__))


class _Place(NamedTuple):
    """Of the jaxpr that is being lowered.

    JAX traces its own functions once for all callers, so the lines in their equations are the first caller's.
    """

    is_jax_function: bool
    caller: source_info_util.SourceInfo  # the call by which the user's code came here


_place: contextvars.ContextVar[_Place | None] = contextvars.ContextVar("place", default=None)


@contextlib.contextmanager
def inside(jaxpr: Jaxpr) -> Iterator[None]:
    outer = _place.get()
    caller = outer.caller if outer and outer.is_jax_function else source_info_util.current()
    is_jax_function = (jaxpr.debug_info.func_filename or "").startswith(
        os.path.dirname(jax.__file__) + os.sep
    )
    token = _place.set(_Place(is_jax_function, caller))
    try:
        yield
    finally:
        _place.reset(token)


def tell(rule: Rule, reasons: dict[str, str | None]) -> None:
    """``reasons`` has, for each platform, why the op stays with XLA there."""
    if not _logger.isEnabledFor(logging.INFO):
        return
    place = _place.get()
    source = place.caller if place and place.is_jax_function else rule.eqn.source_info
    for platform, reason in reasons.items():
        if reason and rule.is_shortcut:
            continue
        _logger.info(
            "accelerate: %s of %s at %s: %s",
            rule.name,
            ", ".join(a.str_short() for a in rule.avals),
            source_info_util.summarize(source),
            f"left to XLA on {platform}, because {reason}" if reason else f"replaced on {platform}",
        )
