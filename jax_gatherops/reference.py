"""The functions in pure ``jnp``, with the same arguments, errors and results.

XLA can fuse these into their neighbours, which it cannot do with a kernel of ours.
"""

import jax_gatherops as _kernels
from jax_gatherops._src.core.public import twin as _twin

argsort = _twin(_kernels.argsort)
beam_search = _twin(_kernels.beam_search)
beam_search_decode = _twin(_kernels.beam_search_decode)
combine = _twin(_kernels.combine)
dispatch = _twin(_kernels.dispatch)
edit_logits = _twin(_kernels.edit_logits)
expert_layer = _twin(_kernels.expert_layer)
filter_logits = _twin(_kernels.filter_logits)
gather_idx = _twin(_kernels.gather_idx)
gather_tree = _twin(_kernels.gather_tree)
group_by = _twin(_kernels.group_by)
multiplex = _twin(_kernels.multiplex)
ragged_dot = _twin(_kernels.ragged_dot)
reorder = _twin(_kernels.reorder)
repeat_interleave = _twin(_kernels.repeat_interleave)
route = _twin(_kernels.route)
sample = _twin(_kernels.sample)
score_tokens = _twin(_kernels.score_tokens)
segment_sum = _twin(_kernels.segment_sum)
sort = _twin(_kernels.sort)
sort_with_indices = _twin(_kernels.sort_with_indices)
top_k = _twin(_kernels.top_k)
top_log_probs = _twin(_kernels.top_log_probs)
verify = _twin(_kernels.verify)

__all__ = [name for name in dir() if not name.startswith("_")]
