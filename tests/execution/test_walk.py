"""The merge tree is the same however it is walked, and little of it is in flight."""

import logging
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streampca.execution.reduction import Node, Reduction, Slots
from streampca.execution.threads import Threads
from streampca.execution.walk import walk
from tests import oracle
from tests.support import run, sample, write_npy


def bracketed(items, breaks=()):
    return Reduction(lambda item, _: str(item), items, "({} {})".format, breaks)


def walked(reduction, slots, known=(), batch_seconds=0.0):
    with Threads().pool(reduction, lambda rows: None, slots) as pool:
        object.__setattr__(pool, "batch_seconds", batch_seconds)
        return walk(reduction, pool, dict(known), lambda *_: None)


@given(st.integers(1, 70), st.integers(1, 4), st.booleans(), st.lists(st.booleans(), max_size=5))
def test_any_slots_batches_and_known_nodes_give_one_tree(n, slots, batches, turns):
    reduction = bracketed(range(n))
    node = reduction.root
    for turn in turns:
        node = reduction.halves(node)[turn] if node.size > 1 else node
    part, whole = (Slots(1).value(reduction, each) for each in (node, reduction.root))
    found = walked(reduction, slots, {node: f"<{part}>"}, float(batches))
    assert f"<{part}>" in found
    assert found.replace("<", "").replace(">", "") == whole


def test_a_groups_tree_does_not_depend_on_the_others():
    assert walked(bracketed("abcde"), 2) in walked(bracketed("xyabcdez", [0, 2, 7]), 2)
    assert bracketed("abc").halves(Node(0, 3)) == (Node(0, 1), Node(1, 3))


def test_few_results_are_alive_at_once():
    alive, most = weakref.WeakValueDictionary(), []

    def made(value):
        alive[id(value)] = value
        most.append(len(alive))
        return value

    reduction = Reduction(lambda *_: made(np.ones(1)), range(4_096), lambda a, b: made(a + b))
    assert walked(reduction, 1) == 4_096
    assert max(most) <= 12 + 4


@pytest.mark.parametrize(("fall", "precision"), [(1, "float32"), (1e-4, "float64")])
def test_the_first_block_spares_a_pass_that_would_prove_too_coarse(
    small_tasks, caplog, fall, precision
):
    rotation = np.linalg.qr(sample(16, 16))[0]
    rows = (sample(140_000, 16) * np.geomspace(1, fall, 16) @ rotation).astype(np.float32)
    with caplog.at_level(logging.INFO, "streampca"):
        summary = run(write_npy("in.npy", rows), 8)
    assert (summary["precision"], caplog.text.count("Fitting")) == (precision, 1)
    assert_allclose(summary["component_variances"], oracle.svd(rows)[0][:8], rtol=1e-5)
