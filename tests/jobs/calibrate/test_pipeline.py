"""calibrate, load and score, through the Python functions."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster

import otcp_dist
from otcp_dist.demo.synthetic import mixture_residuals
from otcp_dist.jobs.calibrate import fit_rows as drawing
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.source import Source
from otcp_dist.settings.jobs import CompareJob
from tests.helpers import assert_follows_the_coverage_law, otcp_json, regression_table, write


def scored(data, folder, calibration=None, **options):
    running = {key: options[key] for key in ("workers", "scheduler") if key in options}
    otcp_dist.calibrate(data if calibration is None else calibration, folder / "store", **options)
    otcp_dist.score(data, folder / "store", folder / "out", **running)
    return pq.read_table(folder / "out")


def test_output_is_identical_across_partitionings_schedulers_and_interfaces(rng, tmp_path):
    scores = mixture_residuals(60_000, rng)
    table = regression_table(scores)
    whole = write(table, tmp_path / "whole.parquet")
    for part, (start, stop) in enumerate([(0, 7), (7, 20_001), (20_001, 60_000)]):
        write(table[start:stop], tmp_path / "parts" / f"{part}.parquet", row_group_size=3000)
    expected = scored(whole, tmp_path / "a")
    assert scored(tmp_path / "parts", tmp_path / "b").equals(expected)
    assert scored(table.to_pandas(), tmp_path / "c").equals(expected)
    with LocalCluster(
        n_workers=2, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert scored(tmp_path / "parts", tmp_path / "d", scheduler=cluster.scheduler_address).equals(
            expected
        )
    otcp_json("calibrate", tmp_path / "parts", "--store", tmp_path / "e", "--workers", 2)
    otcp_json(
        "score", tmp_path / "parts", "--store", tmp_path / "e", "--out", tmp_path / "out", "--workers", 1
    )
    assert pq.read_table(tmp_path / "out").equals(expected)
    region = otcp_dist.fit_region(scores)
    np.testing.assert_array_equal(region.p_value(scores), expected["p_value"])
    np.testing.assert_array_equal(region.rank(scores)[:, 1], expected["rank_b"])


@pytest.mark.parametrize(
    ("d", "smoothing", "error"), [(1, "auto", 1e-3), (2, "auto", 1e-3), (2, 0, 0.04), (8, "auto", 0.01)]
)
def test_a_loaded_version_inverts_ranks_and_agrees_with_its_p_values(rng, tmp_path, d, smoothing, error):
    scores, new = np.split(rng.gamma(3, size=(9000, d)), [6000])
    otcp_dist.calibrate(regression_table(scores), tmp_path, smoothing=smoothing)
    region = otcp_dist.load(tmp_path)
    ranks = rng.normal(size=(300, d))
    ranks *= rng.uniform(0, 0.9, (300, 1)) / np.linalg.norm(ranks, axis=1, keepdims=True)
    assert np.linalg.norm(region.rank(region.quantile(ranks)) - ranks, axis=1).mean() < error
    p_values = region.p_value(new)
    for level in np.arange(1, 1000, 7) / 1000:
        np.testing.assert_array_equal(region.contains(new, level), p_values > 1 - level)


@pytest.mark.parametrize("in_memory", [2**23, 6 * 700])
@pytest.mark.parametrize("fit_rows", ["all", 3000])
def test_asking_for_fit_rows_solves_every_one_of_them_once(rng, tmp_path, monkeypatch, in_memory, fit_rows):
    monkeypatch.setattr(drawing, "_NUMBERS_IN_MEMORY", in_memory)
    result = otcp_dist.calibrate(
        regression_table(rng.normal(size=(10_000, 2))),
        tmp_path,
        fit_rows=fit_rows,
        chunk_rows=300,
        grid_size=32,
    )
    assert result["rows_fit"] == pytest.approx(
        5000 if fit_rows == "all" else 3000, rel=0.05 * (in_memory < 2**23)
    )
    assert result["rows_solved"] == result["rows_fit"] == 10_000 - result["rows_threshold"]
    assert_follows_the_coverage_law(
        otcp_dist.load(tmp_path).contains(rng.normal(size=(9000, 2))), result["rows_threshold"]
    )


def test_a_mostly_pending_table_is_split_among_its_known_rows(rng, tmp_path):
    scores = rng.normal(size=(400_000, 2))
    scores[1000:, 0] = np.nan
    result = otcp_dist.calibrate(regression_table(scores), tmp_path)
    assert [result[key] for key in ("rows_fit", "rows_threshold", "pending")] == [500, 500, 399_000]


@pytest.mark.parametrize("flag", ["block", "time"])
def test_no_block_lands_on_both_sides(rng, flag):
    blocks = rng.permutation(np.arange(6000) // 40)
    column = (
        blocks
        if flag == "block"
        else (blocks * 24 + rng.integers(24, size=6000)).astype("M8[h]").astype("M8[s]")
    )
    job = CompareJob.parse({"data": regression_table(rng.normal(size=(6000, 2)), b=column), flag: "b"})
    source = Source.open(job, Pool())
    drawn = drawing.draw(source, job, Pool())
    threshold_rows = source.fold(Pool(), lambda rows: rows.position[drawn.split.is_threshold(rows)].tolist())
    fit, threshold = set(blocks[drawn.rows.position]), set(blocks[threshold_rows])
    assert (len(fit), len(threshold), fit & threshold) == (75, 75, set())


def test_a_group_that_lives_in_few_blocks_joins_other(rng, tmp_path):
    blocks = np.arange(40_000) // 200
    groups = np.where(blocks < 140, np.where(blocks % 2, "odd", "even"), blocks.astype(str))
    otcp_dist.calibrate(
        regression_table(rng.normal(size=(40_000, 2)), b=blocks, g=groups), tmp_path, block="b", group="g"
    )
    assert otcp_dist.load(tmp_path).groups.names == ("even", "odd", "other")


def test_scored_rows_have_bounds_and_say_what_drove_a_miss(rng, tmp_path):
    new = regression_table(
        np.array([[0, 0, 0], [0, 9, 0], [9, 0, -9], [np.nan, 0, 0.0]]), rng, size=[1, 2, 3, 4]
    )
    history = regression_table(rng.normal(size=(2000, 3)), rng, size=rng.random(2000))
    out = scored(new, tmp_path, history, adapt="size").to_pydict()
    assert out["covered"] == [True, False, False, None]
    assert out["missed_by"] == [None, "b", "a,c", None]
    assert out["input_size"] == [1, 2, 3, 4]
    assert all(
        low < p < high for low, p, high in zip(out["lower_a"], out["pred_a"], out["upper_a"], strict=True)
    )


@pytest.mark.parametrize(
    "options",
    [{"method": m} for m in ("density", "ellipsoid", "box")]
    + [{"group": "g"}, {"adapt": "x"}, {"adapt": "x", "adapt_method": "neighbors", "neighbors": 20}],
    ids=str,
)
def test_a_stored_region_scores_as_the_one_in_memory_does(rng, tmp_path, options):
    scores, groups, x = rng.normal(size=(600, 2)), rng.choice(["u", "v", "w"], 600), rng.random(600)
    out = scored(regression_table(scores, g=groups, x=x), tmp_path, **options)
    inputs = {"groups": groups if "group" in options else None, "features": x if "adapt" in options else None}
    region = otcp_dist.fit_region(
        scores, **inputs, **{k: v for k, v in options.items() if k not in ("group", "adapt")}
    )
    np.testing.assert_array_equal(out["p_value"], region.p_value(scores, **inputs))
    np.testing.assert_allclose(out["size"], np.broadcast_to(region.sizes(**inputs), 600))


def test_label_sets_are_written_by_name(rng, tmp_path):
    probabilities = pd.DataFrame(rng.dirichlet([0.4] * 3, 1000), columns=["p_cat", "p_dog", "p_emu"])
    labels = [rng.choice(["cat", "dog", "emu"], p=row) for row in probabilities.to_numpy()]
    out = scored(probabilities.assign(label=labels), tmp_path).to_pydict()
    assert out["covered"] == [label in found for label, found in zip(labels, out["set"], strict=True)]
    assert out["size"] == [len(found) for found in out["set"]]
    assert (
        out["size"]
        == otcp_dist.fit_label_sets(probabilities, labels).predict_set(probabilities).sum(axis=1).tolist()
    )


def test_ready_scores_must_say_if_they_are_signed(rng, tmp_path):
    table = pa.table({"s_a": rng.normal(size=500), "s_b": rng.random(500)})
    with pytest.raises(otcp_dist.InputError, match=r"--reference ball.*--reference simplex"):
        otcp_dist.calibrate(table, tmp_path / "store")
    out = scored(table, tmp_path, reference="ball")
    assert out["lower_a"][0].as_py() < 0 < out["upper_a"][0].as_py()
