"""Applies the rules to a jaxpr that is about to be lowered. Only then are the platform and sizes known."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive
from jax.interpreters import mlir

from jax_gatherops._src.accelerate import report
from jax_gatherops._src.accelerate.program import Atom, Program, variables
from jax_gatherops._src.accelerate.rules import RULES
from jax_gatherops._src.accelerate.rules.rule import Rule, Step
from jax_gatherops._src.core import custom_call, platforms
from jax_gatherops._src.core.primitive import lower_fun

#: Runs ``compute(platform, *operands)``. It exists only while a program is lowered.
_replacement_p = Primitive("gatherops_accelerated")
_replacement_p.multiple_results = True


def _lower_replacement(platform: str | None, ctx: Any, *values: Any, compute: Any) -> Any:
    return lower_fun(functools.partial(compute, platform))(ctx, *values)


for _platform in (None, "cpu", "cuda"):
    mlir.register_lowering(_replacement_p, functools.partial(_lower_replacement, _platform), _platform)


def rewrite(ctx: mlir.ModuleContext, jaxpr: Jaxpr, candidates: Sequence[JaxprEqn]) -> Jaxpr:
    """The jaxpr with kernels in the place of those of its candidates that gain from them."""
    for rule_type in RULES:
        eqns = [eqn for eqn in candidates if eqn.primitive.name in rule_type.primitives]
        if not eqns:
            continue
        program_under = functools.cache(
            functools.partial(Program, jaxpr, custom_call.partitioned_devices(ctx))
        )
        left = set(map(id, jaxpr.eqns))
        replacements: dict[int, list[JaxprEqn]] = {}
        for eqn in eqns:
            if id(eqn) in left and (rule := rule_type(eqn, program_under(_mesh_of(eqn)))).matches():
                replacements |= _replacements(rule, _platforms_of(eqn, ctx))
        if replacements:
            eqns = [new for eqn in jaxpr.eqns for new in replacements.get(id(eqn), [eqn])]
            jaxpr = jaxpr.replace(eqns=_needed(eqns, jaxpr.outvars))
    return jaxpr


def _mesh_of(eqn: JaxprEqn) -> jax.sharding.AbstractMesh:
    with eqn.ctx.manager:
        return jax.sharding.get_abstract_mesh()


def _platforms_of(eqn: JaxprEqn, ctx: mlir.ModuleContext) -> Sequence[str]:
    return ["cpu"] if getattr(eqn.ctx, "compute_type", None) == "device_host" else ctx.platforms


def _reason_to_leave(rule: Rule, platform: str) -> str | None:
    if not platforms.has_kernels(platform):
        return "this build has no kernels for the device"
    if any(jax.dtypes.issubdtype(a.dtype, jax.dtypes.extended) for a in rule.avals):
        return "an operand holds PRNG keys"
    avals: list[Any] = [*rule.avals, *(x.aval for x in rule.eqn.outvars)]
    if any(a.sharding.spec.unreduced or a.manual_axis_type.unreduced for a in avals):
        return "an operand or a result is unreduced"
    return rule.reason_to_leave(platform)


def _replacements(rule: Rule, targets: Sequence[str]) -> dict[int, list[JaxprEqn]]:
    """What stands in the place of each equation that the rule replaces, by its id."""
    reasons = {platform: _reason_to_leave(rule, platform) for platform in targets}
    report.tell(rule, reasons)
    gaining = [platform for platform, reason in reasons.items() if not reason]
    replacements: dict[int, list[JaxprEqn]] = {}
    for step in rule.steps() if gaining else ():
        if len(gaining) < len(targets):
            step = _only_on(gaining, step)
        *others, last = step.replaces
        new = last.replace(
            primitive=_replacement_p,
            invars=list(step.operands),
            outvars=list(step.results),
            params={"compute": step.lower},
        )
        replacements |= {id(eqn): [] for eqn in others} | {id(last): [new]}
    return replacements


def _only_on(gaining: Sequence[str], step: Step) -> Step:
    """For a program that is exported for several platforms. The others run the equations as they were."""
    made = {var for eqn in step.replaces for var in eqn.outvars}
    inputs = [x for eqn in step.replaces for x in variables(eqn.invars) if x not in made]

    def lower(platform: str | None, *arrays: Array) -> Sequence[Array]:
        if platform in gaining:
            return step.lower(platform, *arrays[len(inputs) :])
        values = dict(zip(inputs, arrays))
        for eqn in step.replaces:
            operands = [x.val if isinstance(x, Literal) else values[x] for x in eqn.invars]
            results = eqn.primitive.bind(*operands, **eqn.params)
            values.update(zip(eqn.outvars, results if eqn.primitive.multiple_results else [results]))
        return [values[var] for var in step.results]

    return step._replace(operands=[*inputs, *step.operands], lower=lower)


def _needed(eqns: Sequence[JaxprEqn], results: Sequence[Atom]) -> list[JaxprEqn]:
    """Without the equations that only the replaced ones read, so that no later rule takes them for an op."""
    kept, read = [], set(variables(results))
    for eqn in reversed(eqns):
        if eqn.effects or not read.isdisjoint(eqn.outvars):
            kept.append(eqn)
            read.update(variables(eqn.invars))
    return kept[::-1]
