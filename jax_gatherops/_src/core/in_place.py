"""Keeps a call in place on a mesh with automatic axes.

XLA's partitioner for batched custom calls drops the alias between an operand and its result. So such a call
is lowered to a stand-in. Once the shardings are known, a partitioner of our own replaces it by the real call.

``jax.experimental.custom_partitioning`` does the same, but it needs the devices while lowering, and puts an
address into the program, which defeats the persistent compilation cache. This uses the hook beneath it, which
JAX does not promise. Without that hook or Shardy, and in exported programs, the batched call runs on a copy.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jax_gatherops._src.core.custom_call import as_attribute, sharding_rule
from jax_gatherops._src.core.signature import Label, Labels, Signature

_STAND_IN = "gatherops_in_place"


def _following(sharding: Any, own: Labels, labels: Labels) -> Any:
    """Splits the batch of an array with ``labels`` as ``sharding`` splits that of one with ``own``."""
    if not sharding.is_tiled():
        return type(sharding).replicate()
    proto = sharding.to_proto()
    replicated, manual = type(proto).Type.REPLICATED, type(proto).Type.MANUAL
    devices = np.reshape(sharding.tile_assignment_devices(), sharding.tile_assignment_dimensions())
    # Behind the array's dimensions come those of its copies, and of the axes of a shard_map around the call.
    manuals = [d for d, kind in enumerate(sharding.subgroup_types(), len(own)) if kind == manual]
    sizes: dict[Label, int] = {
        n: devices.shape[d] for d, n in enumerate(own) if isinstance(n, int) and n in labels
    }
    kept = [own.index(label) for label in labels if label in sizes] + manuals
    shape = [*(sizes.get(label, 1) for label in labels), *(devices.shape[d] for d in manuals), -1]
    devices = np.moveaxis(devices, kept, range(len(kept))).reshape(shape)
    return type(sharding).subgroup_with_device_ordering(devices, [manual] * len(manuals) + [replicated])


def _module(call: dict[str, Any], shapes: Sequence[Sequence[int]]) -> bytes:
    """What one device runs: the same as ``custom_call.call`` does without a mesh."""

    def tensor(i: int, shape: Sequence[int]) -> str:
        return f"tensor<{''.join(f'{size}x' for size in shape)}{call['types'][i]}>"

    results, d = range(call["results"]), call["split_off"]
    outer = [tensor(i, shape) for i, shape in enumerate(shapes)]
    inner = list(outer)
    for i in results if d is not None else ():
        inner[i] = tensor(i, [*shapes[i][: d - 1], shapes[i][d - 1] * shapes[i][d], *shapes[i][d + 1 :]])

    def each(pattern: str, count: int = len(results), separator: str = ", ") -> str:
        return separator.join(pattern.format(i=i, outer=outer[i], inner=inner[i]) for i in range(count))

    index = "{i}" if len(results) > 1 else ""
    alias = f"output_tuple_indices = [{index}], operand_index = {{i}}, operand_tuple_indices = []"
    return f"""
        func.func @main({each("%a{i}: {outer}", len(shapes))}) -> ({each("{outer}")}) {{
          {each("%b{i} = stablehlo.reshape %a{i} : ({outer}) -> {inner}", len(shapes), " ")}
          {each("%c{i}")} = stablehlo.custom_call @{call["target"]}({each("%b{i}", len(shapes))}) {{
            api_version = 4 : i32,
            backend_config = {call["attributes"]},
            operand_layouts = [{", ".join(call["layouts"])}],
            result_layouts = [{", ".join(call["layouts"][: len(results)])}],
            output_operand_aliases = [{each(f"#stablehlo.output_operand_alias<{alias}>")}]
          }} : ({each("{inner}", len(shapes))}) -> ({each("{inner}")})
          {each("%d{i} = stablehlo.optimization_barrier %c{i} : {inner}", separator=" ")}
          {each("%e{i} = stablehlo.reshape %d{i} : ({inner}) -> {outer}", separator=" ")}
          return {each("%e{i}")} : {each("{outer}")}
        }}""".encode()


def _partition(shapes: Any, given: Any, result: Any, wanted: Any, config: bytes) -> tuple[bytes, Any, Any]:
    """The first result has every batch dimension, so its sharding decides those of all buffers."""
    call, first = json.loads(config), wanted.tuple_elements()[0] if result.is_tuple() else wanted
    shardings = [_following(first, call["labels"][0], labels) for labels in call["labels"]]
    local = [sharding.tile(shape).dimensions() for sharding, shape in zip(shardings, shapes)]
    results = shardings[: call["results"]]
    joined = type(first).tuple_sharding(result, results) if result.is_tuple() else results[0]
    return _module(call, local), shardings, joined


def _register() -> bool:
    try:
        from jax._src.xla_bridge import register_plugin_callbacks
        from jaxlib.xla_client import HloSharding, register_custom_call_partitioner

        # Shardy propagates shardings by the call's rule, so the two callbacks for that have nothing to say.
        register = functools.partial(
            register_custom_call_partitioner,
            _STAND_IN,
            lambda sharding, *_: sharding,
            _partition,
            lambda *_: None,
        )
        register()
        register_plugin_callbacks(register)
    except (ImportError, AttributeError, TypeError):
        return False
    return hasattr(HloSharding, "subgroup_with_device_ordering")


_IS_REGISTERED = _register()


def is_possible(ctx: mlir.LoweringRuleContext) -> bool:
    uses_shardy = getattr(jax.config, "jax_use_shardy_partitioner", True)
    return _IS_REGISTERED and uses_shardy and not ctx.module_context.lowering_parameters.for_export


def lower(ctx: mlir.LoweringRuleContext, target: str, signature: Signature, values: Sequence[Any]) -> Any:
    """For an in-place op without scratch memory."""
    count, first = len(signature.results), signature.operands[0]
    split_off = None if signature.split_off is None else first.index(signature.split_off)
    ranks = [len(own) - (i < count and split_off is not None) for i, own in enumerate(signature.operands)]
    attributes = {name: mlir.ir_attribute(as_attribute(x)) for name, x in signature.attributes.items()}
    call = {
        "target": target,
        "attributes": str(ir.DictAttr.get(attributes)),
        "types": [str(x.type.element_type) for x in values],
        "layouts": [f"dense<{list(range(n))[::-1] or ''}> : tensor<{n}xindex>" for n in ranks],
        "labels": signature.operands,
        "results": count,
        "split_off": split_off,
    }
    stand_in = stablehlo.CustomCallOp(
        [x.type for x in values[:count]],
        values,
        call_target_name=ir.StringAttr.get(_STAND_IN),
        api_version=ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 2),
        backend_config=ir.StringAttr.get(json.dumps(call)),
    )
    # In a rule, each dimension that is shared by the batch needs a label of its own.
    operands = [
        tuple(f"shared {i} {d}" if label is None else label for d, label in enumerate(labels))
        for i, labels in enumerate(signature.operands)
    ]
    sizes = {label: signature.sizes.get(label, 1) for labels in operands for label in labels}
    rule = sharding_rule(operands, operands[:count], sizes)
    stand_in.attributes["sdy.sharding_rule"] = ir.Attribute.parse(rule)
    return stand_in.results
