"""Valid input is never refused for its seed, and the split allows for blocks and times."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import otcp_dist
from otcp_dist import InputError, fit_region
from otcp_dist.conformal.thresholds.groups import OTHER
from otcp_dist.conformal.thresholds.order_statistics import rows_needed
from otcp_dist.jobs.calibrate import fit_rows as drawing
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.settings.jobs import CompareJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store
from tests.helpers import regression_table
from tests.streams import DAY, START, stream

PLAIN = {"adapt": "off", "method": "ellipsoid", "grid_size": 16}


def drawn_from(table, **options):
    job = CompareJob.parse({"data": table, **options})
    source = Source.open(job, Pool())
    drawn = drawing.draw(source, job, Pool())
    return drawn, source.fold(Pool(), lambda rows: [rows.take(drawn.split.is_threshold(rows))])


@pytest.mark.parametrize("seed", range(3))
def test_a_thousand_groups_of_36_rows_all_get_a_threshold(rng, seed):
    groups = np.arange(36_000) % 1000
    region = fit_region(rng.normal(size=(36_000, 1)), groups=groups, seed=seed, **PLAIN)
    assert len(region.groups.names) == 1001
    assert set(region.order_statistics.rows[:-1]) == {19}
    assert region.contains(rng.normal(size=(36_000, 1)), groups=groups).mean() == pytest.approx(
        0.9, abs=0.012
    )


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.integers(1, 60), min_size=1, max_size=12),
    st.sampled_from([0.5, 0.9, 0.95]),
    st.integers(0, 99),
)
def test_any_table_with_enough_rows_is_calibrated_whatever_its_groups(sizes, confidence, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    scores = np.random.default_rng(seed).normal(size=(len(groups), 1))
    if len(groups) < 8 + rows_needed(confidence):
        with pytest.raises(InputError, match="Add rows"):
            fit_region(scores, confidence, groups=groups, seed=seed, **PLAIN)
    else:
        region = fit_region(scores, confidence, groups=groups, seed=seed, **PLAIN)
        assert region.max_confidence >= confidence
        assert len(groups) - region.threshold_rows >= 8


@pytest.mark.parametrize("fit_rows", [None, "all", 2900])
@pytest.mark.parametrize("in_memory", [2**23, 5 * 400])
def test_no_row_is_on_both_sides_and_no_group_falls_short(rng, monkeypatch, fit_rows, in_memory):
    monkeypatch.setattr(drawing, "_NUMBERS_IN_MEMORY", in_memory)
    groups = rng.permutation(np.repeat(np.arange(22), [2000, 1000, *[30] * 20]))
    table = regression_table(rng.normal(size=(3600, 1)), g=groups)
    drawn, [threshold] = drawn_from(table, group="g", fit_rows=fit_rows)
    assert not set(drawn.rows.position) & set(threshold.position)
    assert min(threshold.cases.group.counts().values()) >= 19
    if drawn.fit_rows == len(drawn.rows):
        assert threshold.cases.group.counts() == drawn.threshold_rows


def test_unseen_groups_get_the_threshold_of_all_rows_when_no_group_is_thin(rng):
    groups = np.arange(6000) % 3
    region = fit_region(rng.normal(size=(6000, 1)), groups=groups, **PLAIN)
    assert region.groups.names == ("0", "1", "2", OTHER)
    assert region.threshold_rows == 3000
    new = rng.normal(size=(30_000, 1))
    assert region.contains(new, groups=["new"] * 30_000).mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, ""])
def test_a_missing_group_is_one_group_at_every_door(rng, missing):
    groups = [missing, "a"] * 2000
    scale = np.resize([10.0, 1.0], (4000,))[:, None]
    region = fit_region(rng.normal(size=(4000, 1)) * scale, groups=groups, **PLAIN)
    covered = region.contains(rng.normal(size=(4000, 1)) * scale, groups=[None, "a"] * 2000)
    assert covered[::2].mean() == pytest.approx(0.9, abs=0.04)


def test_few_rows_are_split_so_that_the_level_is_not_overshot(rng, tmp_path):
    result = otcp_dist.calibrate(regression_table(rng.normal(size=(30, 2))), tmp_path)
    assert (result["rows_fit"], result["rows_threshold"]) == (11, 19)


def sites(rng, count, rows=60):
    site = np.arange(count * rows) // rows
    return regression_table(
        rng.normal(size=(len(site), 1)) * rng.lognormal(0, 0.7, count)[site, None], site=site
    )


def test_a_level_beyond_the_number_of_blocks_is_refused(rng, tmp_path):
    with pytest.raises(InputError, match=r"site has 10 blocks, and confidence 0\.99 needs 100"):
        otcp_dist.calibrate(sites(rng, 10, 500), tmp_path, block="site", confidence=0.99)
    otcp_dist.calibrate(sites(rng, 20), tmp_path, block="site", **PLAIN)
    with pytest.raises(InputError, match="needs 99 threshold blocks; there are 15"):
        otcp_dist.load(tmp_path).bounds(confidence_level=0.99)


def test_new_blocks_are_covered_at_the_level_however_few_there_were(rng, tmp_path):
    new = sites(rng, 2000, 5)
    shares = []
    for seed in range(25):
        otcp_dist.calibrate(sites(rng, 14), tmp_path, block="site", seed=seed, **PLAIN)
        shares.append(otcp_dist.load(tmp_path).contains(new["y_a"].to_numpy()).mean())
    assert np.mean(shares) >= 0.9


@pytest.mark.parametrize("seed", range(8))
def test_one_huge_block_among_tiny_ones_is_split_for_every_seed(rng, seed):
    times = START + DAY * np.repeat(np.arange(5), [3, 3, 300, 3, 3])
    drawn, [threshold] = drawn_from(regression_table(rng.normal(size=(312, 1)), t=times), time="t", seed=seed)
    assert min(len(drawn.rows) - 8, len(threshold) - 9) >= 0


@pytest.mark.parametrize("wild", ["2099-01-01", "2026-01-15", "1970-01-01"])
def test_a_mistyped_date_does_not_stretch_the_time_range(rng, tmp_path, wild):
    table = stream(rng, 30, rows=50).to_pandas()
    first, last = table.time.iloc[[0, -1]].astype("int64")
    table.loc[700, "time"] = pd.Timestamp(wild)
    result = otcp_dist.calibrate(table, tmp_path, time="time", **PLAIN)
    assert Calibration.load(Store(tmp_path)).facts.time_range == (first, last)
    assert "1 rows are dated far from all others" in " ".join(result["notes"])


def test_a_time_column_is_used_without_being_named(rng, tmp_path):
    table = stream(rng, 30, rows=50)
    assert otcp_dist.calibrate(table, tmp_path, **PLAIN)["blocks_threshold"] == 60
    later = table.to_pandas().assign(time="soon")
    assert otcp_dist.score(later, tmp_path, tmp_path / "out")["rows"] == 1500
    assert "blocks_threshold" not in otcp_dist.calibrate(table, tmp_path, time="none", **PLAIN)


@pytest.mark.parametrize("time", [np.arange(1500) / 7, ["soon"] * 1500, START + DAY * (np.arange(1500) % 3)])
def test_a_time_column_that_is_unreadable_or_has_few_values_is_passed_over(rng, tmp_path, time):
    result = otcp_dist.calibrate(regression_table(rng.normal(size=(1500, 1)), time=time), tmp_path, **PLAIN)
    assert (result["rows_threshold"], "blocks_threshold" in result) == (750, False)
