import numpy as np
import pytest

import jax_gatherops as go

IDS = [[1, 2], [3, 4, 5], [6, 7]]
SCORES = [[0.0, 0.0], [-1.0, -2.0, -3.0], [-5.0, -4.0]]
LODS = [([0, 1, 2], [0, 1, 2]), ([0, 1, 2], [0, 2, 3]), ([0, 2, 3], [0, 0, 2, 2])]


def test_there_and_back():
    ids, parents, scores = go.lod.to_dense(IDS, SCORES, LODS, 2)
    assert parents.tolist() == [[[0, -1], [0, -1]], [[0, 0], [0, -1]], [[1, 1], [-1, -1]]]
    ids, scores, (sources, tokens) = go.lod.from_dense(go.beam_search_decode(ids, parents, scores, end_id=0))
    assert ids.tolist() == [1, 4, 7, 1, 4, 6, 2, 5]
    assert scores.tolist() == [0, -2, -4, 0, -2, -5, 0, -3]
    assert (sources.tolist(), tokens.tolist()) == ([0, 2, 4], [0, 3, 6, 8, 8])


def test_a_step_without_candidates_keeps_the_dtypes():
    ids, parents, scores = go.lod.to_dense(
        [[4], []], [np.float16([1]), []], [([0, 1], [0, 1]), ([0, 1], [0, 0])], 1
    )
    assert (ids.dtype.kind, scores.dtype, parents.ravel().tolist()) == ("i", np.float16, [0, -1])


@pytest.mark.parametrize(
    "last",
    [
        ([0, 1, 3], [0, 0, 2, 2]),
        ([0, 2, 3], [0, 2, 1, 2]),
        ([0, 2, 3], [0, 0, 2, 3]),
        ([0, 2, 3], [1, 1, 2, 2]),
        ([0, 2, 4], [0, 0, 2, 2]),
        ([0, 2, 3],),
    ],
)
def test_offsets_that_do_not_fit_name_the_step(last):
    with pytest.raises(ValueError, match="step 2"):
        go.lod.to_dense(IDS, SCORES, [*LODS[:2], last], 2)


def test_too_many_candidates():
    with pytest.raises(ValueError, match=r"step 1.*beam_size"):
        go.lod.to_dense(IDS, SCORES, LODS, 1)


def test_lengths_past_the_steps():
    with pytest.raises(ValueError, match="lengths holds 3"):
        go.lod.from_dense((np.ones((1, 1, 2)), np.ones((1, 1, 2)), [[3]]))
