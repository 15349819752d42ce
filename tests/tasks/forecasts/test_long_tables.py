"""Long tables in and out: any order, any files, any calendar, and one line for what has no clear meaning."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import LocalCluster

import otcp_dist
from otcp_dist import InputError
from otcp_dist.api.forecasts import fit_bands
from otcp_dist.tables import buckets
from tests.helpers import otcp_json
from tests.panels import BANDS, covered, panel


@pytest.fixture(scope="module")
def cv():
    return panel(np.random.default_rng(0), series=3, cutoffs=20)


@pytest.fixture(scope="module")
def store(cv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    otcp_dist.calibrate(cv, folder, series="unique_id", min=0)
    return folder


@pytest.fixture(scope="module")
def bands(cv):
    return fit_bands(cv, min=0)


def scored(data, store, folder, **options):
    otcp_dist.score(data, store, folder / "out", **options)
    return pd.read_parquet(folder / "out")


def in_files(table, folder, cuts):
    folder.mkdir()
    for number, (start, stop) in enumerate(zip([0, *cuts], [*cuts, len(table)], strict=True)):
        table[start:stop].to_parquet(folder / f"{number}.parquet", index=False, row_group_size=5000)
    return folder


def test_bands_are_the_same_in_any_order_files_or_cluster(rng, tmp_path, monkeypatch):
    table = panel(rng, series=40, cutoffs=100, horizon=9)
    expected = fit_bands(table).predict(table)
    monkeypatch.setattr(buckets, "BUCKET_ROWS", 10_000)
    orders = {
        "whole": table,
        "by time": table.sort_values("ds"),
        "shuffled": table.sample(frac=1, random_state=0),
    }
    for name, rows in orders.items():
        data = in_files(rows, tmp_path / name, [4, 7, 20_002])
        otcp_dist.calibrate(data, tmp_path / "store", series="unique_id", scratch=tmp_path / "scratch")
        found = scored(data, tmp_path / "store", tmp_path)
        columns = ["unique_id", "ds", "cutoff", "pred", *BANDS]
        pd.testing.assert_frame_equal(
            found[columns],
            expected.loc[rows.index, columns].reset_index(drop=True),
            check_exact=True,
            check_dtype=False,
        )
    assert not list((tmp_path / "scratch").iterdir())
    with LocalCluster(
        n_workers=2, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert scored(data, tmp_path / "store", tmp_path, scheduler=cluster.scheduler_address).equals(found)
    assert not list((tmp_path / "store").glob("_otcp_scratch*"))
    lazy = scored(dd.from_pandas(table, npartitions=7), tmp_path / "store", tmp_path)
    np.testing.assert_array_equal(lazy[BANDS], expected[BANDS])


def test_a_table_whose_paths_are_together_needs_no_scratch(cv, store, tmp_path):
    (tmp_path / "file").touch()
    by_cutoff = cv.sort_values(["cutoff", "unique_id", "ds"])
    assert otcp_dist.score(by_cutoff, store, tmp_path / "out", scratch=tmp_path / "file")["rows"] == len(cv)


@pytest.mark.slow
def test_the_command_line_reads_csv_and_its_figures_are_the_outputs(cv, bands, tmp_path):
    cv.rename(columns={"pred": "LGBM"}).to_csv(tmp_path / "cv.csv", index=False)
    store = ["--store", tmp_path / "store"]
    made = otcp_json("calibrate", tmp_path / "cv.csv", *store, "--series", "unique_id", "--min", 0)
    assert (made["task"], made["horizon"], made["series"], made["rows"]) == ("forecast", 6, 3, 60)
    result = otcp_json("score", tmp_path / "cv.csv", *store, "--out", tmp_path / "out")
    out = pd.read_parquet(tmp_path / "out").assign(y=cv.y)
    np.testing.assert_allclose(out[BANDS], bands.predict(cv)[BANDS])
    assert (out.ds == cv.ds).all()
    path, step, total = covered(out)
    assert (out.step_covered == step).all()
    assert (result["rows"], result["paths"]) == (360, 60)
    for figures in (result, otcp_dist.evaluate(cv, tmp_path / "store", prediction="pred")):
        assert figures["coverage"] == path.mean() == out.covered.mean()
        assert figures["step_coverage"] == step.mean()
        assert figures["total_coverage"] == total.mean() == out.total_covered.mean()
        assert figures["mean_width"] == pytest.approx((out.upper - out.lower).mean())


def test_predict_gives_back_the_kind_of_table_that_it_got(cv, bands):
    future = cv[cv.cutoff == cv.cutoff.max()].drop(columns=["y", "cutoff"]).sample(frac=1, random_state=0)
    expected = bands.predict(future)
    assert expected[future.columns].equals(future)
    assert list(expected.columns) == [*future.columns, *BANDS]
    assert (
        bands.predict(future.set_index("unique_id"))[BANDS].to_numpy().tolist()
        == expected[BANDS].to_numpy().tolist()
    )
    polars = pl.from_pandas(future)
    assert bands.predict(polars).equals(pl.from_pandas(expected))
    assert bands.predict(polars.lazy()).collect().equals(pl.from_pandas(expected))
    assert bands.predict(pa.table(polars))["upper"].to_pylist() == expected.upper.tolist()
    assert fit_bands(pl.from_pandas(cv), min=0).predict(future).equals(expected)
    assert (bands.predict(future, 0.5).upper < expected.upper).all()


def test_a_shorter_path_gets_the_start_of_the_band(cv, bands):
    whole = bands.predict(cv)
    short = bands.predict(cv[cv.groupby(["unique_id", "cutoff"]).cumcount() <= np.arange(len(cv)) // 6 % 6])
    assert short[BANDS[:4]].equals(whole.loc[short.index, BANDS[:4]])
    assert (short.total_upper <= whole.total_upper[short.index]).all()


@pytest.mark.parametrize("freq", [None, "h", "15min", "B", "W", "MS", "ME", "QS", "YE", "SMS"])
def test_any_calendar_works_and_a_missing_cutoff_is_filled_in(rng, tmp_path, freq):
    table = panel(rng, series=2, cutoffs=20, horizon=7, every=4, freq=freq, start="1990-01-01")
    otcp_dist.calibrate(table, tmp_path / "store", series="unique_id")
    path = table[table.cutoff == table.cutoff.unique()[5]].reset_index(drop=True)
    found = scored(path.drop(columns=["cutoff", "y"]), tmp_path / "store", tmp_path)
    assert (found.ds == path.ds).all()
    assert freq == "SMS" or (found.cutoff == path.cutoff).all()
    with pytest.raises(InputError, match="series 's1' goes from"):
        scored(path.drop(columns="cutoff").drop(index=10), tmp_path / "store", tmp_path)


def test_daily_steps_may_cross_a_change_of_the_clocks(rng):
    table = panel(rng, series=2, start=pd.Timestamp("2024-03-01", tz="Europe/Paris"))
    assert fit_bands(table).predict(table).upper.notna().all()


def test_several_columns_name_a_series(cv, bands):
    table = cv.assign(shop=cv.unique_id.map({"s0": "a/b", "s1": "a", "s2": "a"}))
    table = table.assign(item=cv.unique_id.map({"s0": "c", "s1": "b/c", "s2": None})).drop(
        columns="unique_id"
    )
    found = fit_bands(table, series=["shop", "item"], min=0)
    assert len(found.calibration.predictor.shape.history.series) == 3
    np.testing.assert_allclose(found.predict(table).upper, bands.predict(cv).upper, rtol=0.02)


def test_keys_agree_across_types(cv):
    numbered = cv.assign(
        unique_id=cv.unique_id.str[1].astype(int), y=cv.y + (cv.y - cv.pred) * (cv.unique_id == "s1")
    )
    bands = fit_bands(numbered)
    for kind in (str, float, "category"):
        assert bands.predict(numbered.astype({"unique_id": kind})).upper.equals(bands.predict(numbered).upper)


def test_a_step_that_comes_again_counts_once_and_a_later_file_corrects_it(cv, store, bands, tmp_path):
    twice = pd.concat([cv, cv[3:50]])
    assert fit_bands(twice, min=0).predict(twice)[BANDS].equals(bands.predict(cv).loc[twice.index, BANDS])
    deliveries = pd.concat([cv.assign(y=cv.y + 100), cv, cv.assign(y=np.nan)])
    result = otcp_dist.evaluate(in_files(deliveries, tmp_path / "in", [len(cv), 2 * len(cv)]), store)
    expected = otcp_dist.evaluate(cv, store)
    assert (result["rows"], result["step_coverage"]) == (60, expected["step_coverage"])


def test_steps_count_at_once_and_a_path_is_pending_until_it_is_whole(cv, store, bands):
    step = cv.groupby(["unique_id", "cutoff"]).cumcount()
    result = otcp_dist.evaluate(cv.assign(y=cv.y.where(step < 2)), store)
    assert (result["rows"], result["pending"], result["coverage"], result["steps"]) == (0, 60, None, 120)
    by_step = covered(bands.predict(cv))[1].groupby(step).mean()
    assert [(line["column"], line["value"], line["coverage"]) for line in result["by"]] == [
        ("step", "1", by_step[0]),
        ("step", "2", by_step[1]),
    ]
    lines = [line for line in otcp_dist.evaluate(cv, store)["by"] if line["column"] == "unique_id"]
    by_series = covered(bands.predict(cv))[0].groupby("unique_id").mean()
    assert {line["value"]: line["coverage"] for line in lines} == by_series.to_dict()


def test_paths_of_other_lengths_do_not_set_the_horizon(rng, cv):
    odd = [panel(rng, 1, 1, horizon).assign(unique_id=f"h{horizon}") for horizon in (2, 9)]
    bands = fit_bands(pd.concat([cv, *odd]))
    assert bands.horizon == 6
    assert [note[:16] for note in bands.notes[1:]] == ["1 paths were lef", "1 paths were cut"]


def test_bad_paths_get_one_line_that_names_the_series_or_are_skipped(rng, cv, store, tmp_path):
    path = cv[126:132]
    hourly = panel(rng, 1, 1, freq="h").assign(unique_id="s1", cutoff=pd.Timestamp("2023-12-31 23:00"))
    for table, message in [
        (pd.concat([cv, path[2:3].assign(pred=1.0)]), "has two predictions for 2024-01-10"),
        (pd.concat([cv, path[2:3].assign(y=1.0)]), "has two true values for 2024-01-10"),
        (cv.drop(index=128), "goes from 2024-01-09 to 2024-01-11, where steps are 1 day apart"),
        (cv.drop(index=126), "begins only at 2024-01-09"),
        (pd.concat([cv, hourly]), "where steps are 1 day apart"),
        (
            pd.concat([cv, path[5:].assign(ds=path.ds + pd.Timedelta("1D"))]),
            "has 7 steps, but .* horizon is 6",
        ),
    ]:
        with pytest.raises(InputError, match=f"^The table: series 's1' from cutoff [^\n]*{message}[^\n]*$"):
            otcp_dist.score(table, store, tmp_path / "out")
        result = otcp_dist.score(table, store, tmp_path / "out", skip_invalid=True)
        assert result["rows"] + result["skipped"] == len(table)
        assert result["rows"] >= len(cv) - 6
    assert (
        otcp_dist.evaluate(cv.assign(pred=cv.pred.mask(cv.index == 7)), store, skip_invalid=True)["skipped"]
        == 6
    )


def test_bad_calibrations_get_one_line(rng, cv, tmp_path):
    for table, options, message in [
        (cv.rename(columns={"pred": "A"}).assign(B=1.0), {}, "A, B could be the prediction"),
        (cv.drop(columns="pred"), {}, "--prediction"),
        (cv.drop(columns="ds"), {}, "--time"),
        (cv.drop(columns="y"), {}, "--target"),
        (cv, {"prediction": "y"}, "different columns"),
        (cv, {"adapt": "y"}, "unknown at prediction time"),
        (cv, {"group": "unique_id"}, "--group is not for forecasts"),
        (cv, {"method": "box"}, "--method box is not for forecast"),
        (cv, {"min": 45}, "row .*below the --min of 45"),
        (cv.assign(y=np.inf), {}, "row 1: y is inf"),
        (panel(rng, 5, 2), {}, "can spare 5 paths .* needs 9"),
        (cv[:30], {}, "has 5 paths .* needs 10"),
        (cv.assign(y=np.nan), {}, "60 that lack some"),
        (panel(rng, 1, 1, 1001), {}, "series 's0' .* has 1,001 steps; the limit is 1,000"),
        (panel(rng, every=1).drop(columns="cutoff"), {}, "series 's0' has two predictions .* cutoff column"),
        (cv.rename(columns={"pred": "A"}), {"series": ()}, "Pass --series unique_id"),
    ]:
        with pytest.raises(InputError, match=f"^[^\n]*{message}[^\n]*$"):
            otcp_dist.calibrate(table, tmp_path, **{"series": "unique_id"} | options)
