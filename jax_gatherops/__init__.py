"""Fast, exact kernels for the index-driven steps of decoding, expert routing and speech synthesis."""

import pkgutil

# In a checkout this folder shadows the installed one, which holds the compiled modules.
__path__ = pkgutil.extend_path(__path__, __name__)

from jax_gatherops import lod
from jax_gatherops._src.accelerate.wrappers import accelerate
from jax_gatherops._src.core.native import EXPORT_CHECKS, backends
from jax_gatherops._src.ops.backtrace import beam_search_decode, gather_tree
from jax_gatherops._src.ops.beam_search import beam_search
from jax_gatherops._src.ops.edit_logits import edit_logits
from jax_gatherops._src.ops.expert_layer import expert_layer
from jax_gatherops._src.ops.experts import combine, dispatch
from jax_gatherops._src.ops.gather import gather_idx
from jax_gatherops._src.ops.group_by import group_by
from jax_gatherops._src.ops.multiplex import multiplex
from jax_gatherops._src.ops.ragged_dot import ragged_dot
from jax_gatherops._src.ops.reorder import reorder
from jax_gatherops._src.ops.repeat import repeat_interleave
from jax_gatherops._src.ops.route import route
from jax_gatherops._src.ops.sample import filter_logits, sample
from jax_gatherops._src.ops.score import score_tokens
from jax_gatherops._src.ops.segment_sum import segment_sum
from jax_gatherops._src.ops.sort import argsort, sort, sort_with_indices
from jax_gatherops._src.ops.top_k import top_k
from jax_gatherops._src.ops.top_log_probs import top_log_probs
from jax_gatherops._src.ops.verify import verify

# isort: split
from jax_gatherops import reference  # made from the functions above

__version__ = "0.5.0"

__all__ = [
    "EXPORT_CHECKS",
    "__version__",
    "accelerate",
    "argsort",
    "backends",
    "beam_search",
    "beam_search_decode",
    "combine",
    "dispatch",
    "edit_logits",
    "expert_layer",
    "filter_logits",
    "gather_idx",
    "gather_tree",
    "group_by",
    "lod",
    "multiplex",
    "ragged_dot",
    "reference",
    "reorder",
    "repeat_interleave",
    "route",
    "sample",
    "score_tokens",
    "segment_sum",
    "sort",
    "sort_with_indices",
    "top_k",
    "top_log_probs",
    "verify",
]
