"""A handler that is called directly with the wrong buffers or attributes gives an error, not a crash."""

import jax
import numpy as np
import pytest
from cases import accelerate, reductions, score, search, selection
from every_call import CALLS

import jax_gatherops as go
from jax_gatherops._src.core import custom_call, native

TARGETS = list(native.MODULES["cpu"].targets())


@pytest.fixture(scope="module")
def good_calls():
    """For each handler, the operands, results and attributes of a call that the package makes."""
    found, call = {}, custom_call.call

    def record(target, signature, operands, *rest):
        results = [
            jax.ShapeDtypeStruct(signature.shape(labels), dtype) for labels, dtype in signature.results
        ]
        found[target] = [np.zeros(x.shape, x.dtype) for x in operands], results, signature.attributes
        return call(target, signature, operands, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(custom_call, "call", record)
        for c in CALLS.values():
            jax.jit(jax.value_and_grad(c.loss(go)) if c.differentiable else c.on(go)).lower(*c.make())
        # accelerate leaves small calls to XLA, and only many tokens are scored together.
        for work in (accelerate.WORK | reductions.WORK | score.WORK | search.WORK | selection.WORK).values():
            jax.jit(work.f, static_argnums=0).lower(go, *work.make(np.random.default_rng(0)))
    # This name of the same handler is lowered only for a GPU.
    found.setdefault("gatherops_scatter_sum_many_v1", found["gatherops_scatter_sum_v1"])
    return found


def run(target, operands, results, attributes):
    attributes = {name: custom_call.as_attribute(value) for name, value in attributes.items()}
    return jax.block_until_ready(jax.ffi.ffi_call(target, results)(*operands, **attributes))


def wrong_calls(operands, results, attributes):
    first, rest = results[0], results[1:]
    yield [], results, attributes
    yield [operands[0].ravel()[0], *operands[1:]], results, attributes
    yield [operands[0][:0], *operands[1:]], results, attributes
    yield [*operands[:-1], operands[-1].astype(np.complex64)], results, attributes
    yield operands, [first.update(shape=(*first.shape, 2)), *rest], attributes
    yield operands, [first.update(dtype=np.int8), *rest], attributes
    yield operands, [first.update(shape=(first.shape[0] + 1, 1, 1, 9)), *rest], attributes
    if len(attributes) > 1:
        yield operands, results, {}
    if "axis" in attributes:
        yield operands, results, {**attributes, "axis": 9}
        yield operands, results, {**attributes, "vmap_rank": -1}


@pytest.mark.parametrize("target", TARGETS)
def test_wrong_buffers_and_attributes(kernels, good_calls, target):
    run(target, *good_calls[target])
    for wrong in wrong_calls(*good_calls[target]):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=f"{target}: "):
            run(target, *wrong)


def test_an_optional_operand_is_absent_from_a_program_that_does_not_mention_it(kernels):
    ids, parents = np.int32([[[1, 2]], [[3, 4]]]), np.int32([[[0, 0]], [[1, 0]]])
    result = jax.ShapeDtypeStruct(ids.shape, ids.dtype)
    paths = run("gatherops_gather_tree_v1", [ids, parents], result, {"vmap_rank": 0, "pad": 0})
    assert paths.tolist() == [[[2, 1]], [[3, 4]]]


def test_missing_scratch(cuda):
    x = np.zeros(1 << 22, np.float32)
    attributes = {"vmap_rank": 0, "axis": 0, "descending": 0, "values": 1, "indices": 0}
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="scratch"):
        run("gatherops_sort_v1", [x], [jax.ShapeDtypeStruct(x.shape, x.dtype)], attributes)
