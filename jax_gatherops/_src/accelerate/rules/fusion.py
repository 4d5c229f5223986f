"""Guesses what XLA would fuse into an op. A custom call ends that fusion, so its operands must be stored."""

from jax_gatherops._src.accelerate.terms import Term

#: XLA stores the results of these, whatever reads them.
_STORING = {"cond", "conv_general_dilated", "dot_general", "gatherops_accelerated", "scan", "sort", "while"}

_ELEMENTWISE = {"add", "add_any", "convert_element_type", "div", "exp", "mul", "neg", "select_n", "sub"}


def is_stored(term: Term) -> bool:
    """Whether the value lies in memory anyway. An argument counts as such."""
    source = term.source
    if source.aval.size != term.aval.size:  # a broadcast
        return False
    if source.eqn and term.op == "reshape":
        return is_stored(Term(source.scope, source.eqn.invars[0]))
    return term.op is None or term.op in _STORING


def follows_a_long_sum(term: Term, depth: int = 5) -> bool:
    """Whether each element comes from a sum of at least 32 others, through a few elementwise ops."""
    if term.source.aval.size != term.aval.size or term.aval.ndim == 0:
        return False
    if (eqn := term.source.eqn) and term.op == "reduce_sum":
        terms = Term(term.source.scope, eqn.invars[0])
        if terms.aval.size == term.aval.size:  # the transpose of a broadcast to an axis of length 1
            return follows_a_long_sum(terms, depth)
        return terms.aval.size >= 32 * term.aval.size
    goes_on = depth > 0 and term.op in _ELEMENTWISE
    return goes_on and any(follows_a_long_sum(x, depth - 1) for x in term.operands())
