"""The op behind ``jnp.isin``."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_gatherops._src.core.primitive import Op
from jax_gatherops._src.core.signature import Scratch, Signature


def _signature(members: Array, queries: Array) -> Signature:
    return Signature(
        [("members",), (0,)],
        [((0,), np.dtype(bool))],
        scratch=[Scratch("is_member", (members.shape[0], members.dtype.itemsize), operand=0)],
    )


def _plain(members: Array, queries: Array) -> list[Array]:
    return [jnp.isin(queries, members)]


#: For members ``[n]`` and queries ``[m]`` of one dtype, whether each query equals some member.
IS_MEMBER = Op("gatherops_is_member_v1", "accelerate", _signature, _plain)
