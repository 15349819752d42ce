"""What must hold for any table, tried on generated ones."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from otcp_dist import fit_label_sets, fit_region
from otcp_dist.conformal.region_assessment import RegionCases
from otcp_dist.keys import as_text
from otcp_dist.tables.formats.memory import to_column
from tests.helpers import with_threshold_values
from tests.tables.reading import read

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=20)
LEVELS = (0.3, 0.55, 0.8, 0.9)
seeds = st.integers(0, 2**32 - 1)


@st.composite
def score_matrices(draw):
    """Heavy tails, ties and constant columns, in any units."""
    rng = np.random.default_rng(draw(seeds))
    scores = rng.standard_t(
        draw(st.sampled_from([1, 30])), (draw(st.integers(80, 300)), draw(st.integers(1, 3)))
    )
    scores = scores.round(draw(st.sampled_from([0, 12])))
    scores[:, 0] *= draw(st.sampled_from([1, 1, 0]))
    return scores * 10.0 ** draw(st.integers(-30, 30))


@QUICK
@given(score_matrices(), st.sampled_from(["otcp", "density", "ellipsoid", "box"]), st.sampled_from([0, 0.2]))
def test_regions_are_nested_bounded_and_agree_with_p_values(scores, method, smoothing):
    region = fit_region(scores[::2], method=method, smoothing=smoothing, grid_size=32)
    p_values, inner = region.p_value(scores), np.zeros(len(scores), bool)
    for level in LEVELS:
        covered = region.contains(scores, level)
        lower, upper = region.bounds(confidence_level=level)
        assert_array_equal(covered, p_values > 1 - level)
        assert covered[inner].all()
        assert np.isfinite([lower, upper]).all()
        assert ((lower <= scores) & (scores <= upper))[covered].all()
        assert_array_equal(region.contains(scores[::-1], level), covered[::-1])
        inner = covered


@QUICK
@given(score_matrices(), st.sampled_from(LEVELS))
def test_a_region_covers_its_share_of_its_own_threshold_rows(scores, level):
    fit, held_out = scores[:50], scores[50:]
    region = fit_region(fit, smoothing=0.1, grid_size=32)
    region = with_threshold_values(region, region.values(RegionCases.of_scores(held_out)))
    assert region.contains(held_out, level).sum() >= math.ceil((len(held_out) + 1) * Fraction(str(level)))


@QUICK
@given(seeds, st.integers(2, 6), st.sampled_from([1, 10, 1000]), st.sampled_from(["otcp", "lac", "aps"]))
def test_label_sets_are_never_empty_and_hold_every_label_with_a_high_p_value(seed, classes, votes, method):
    rng = np.random.default_rng(seed)
    probabilities = rng.multinomial(votes, rng.dirichlet(np.ones(classes), 120)) / votes
    labels = rng.integers(0, classes, 120)
    sets = fit_label_sets(probabilities, labels, method=method, smoothing=0.1, grid_size=32)
    for level in LEVELS:
        chosen = sets.predict_set(probabilities, level)
        assert chosen.any(axis=1).all()
        assert_array_equal(sets.contains(probabilities, labels, level), chosen[np.arange(120), labels])
        assert chosen[np.arange(120), labels][sets.p_value(probabilities, labels) > 1 - level].all()


@QUICK
@given(
    rows=st.lists(
        st.tuples(st.text('ab0 ,;"\n\té', min_size=1).map("#{}.".format), st.floats(allow_infinity=False)),
        min_size=1,
    ),
    delimiter=st.sampled_from(",;\t"),
)
def test_a_csv_file_gives_back_what_was_written(tmp_path_factory, rows, delimiter):
    frame, path = pd.DataFrame(rows, columns=["id", "s_a"]), tmp_path_factory.mktemp("csv") / "table.csv"
    frame.to_csv(path, index=False, sep=delimiter, decimal="," if delimiter == ";" else ".")
    _, found = read(path)
    assert found.id.to_pylist() == frame.id.tolist()
    assert_array_equal(np.where(found.known, found.cases.scores[:, 0], np.nan), frame.s_a)


@pytest.mark.parametrize(
    "value", [1, -0.0, 2.5, 1e15, True, " 1.00 ", "007", "TRUE", "", None, np.float32(0.1)]
)
def test_python_and_tables_spell_a_key_alike(value):
    assert as_text(to_column("key", [value])).to_pylist() == as_text([value]).to_pylist()
