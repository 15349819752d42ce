import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest

import otcp_dist
from otcp_dist import InputError
from tests.helpers import regression_table, write
from tests.streams import label_table, stream


def uneven(rng, rows):
    """Errors are twice as large where `x_load` is in its top fifth."""
    load, site = rng.random(rows), rng.choice(["north", "south", None], rows)
    scores = rng.normal(size=(rows, 2)) * np.where(load > 0.8, 2, 1)[:, None]
    return regression_table(
        scores, rng, x_load=load, x_noise=rng.random(rows), site=site, hour=np.arange(rows) % 12
    )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    otcp_dist.calibrate(uneven(np.random.default_rng(0), 4000), folder, method="ellipsoid")
    return folder


def lines(result, column):
    return {line["value"]: line for line in result["by"] if line["column"] == column}


def test_the_figures_are_those_of_the_region(store, rng):
    region, scores = otcp_dist.load(store), rng.normal(size=(3000, 2)) * 1.2
    result = otcp_dist.evaluate(regression_table(scores), store, confidence=0.85)
    assert (result["rows"], result["coverage"]) == (3000, region.contains(scores, 0.85).mean())
    assert result["mean_size"] == pytest.approx(region.volume(0.85).value)
    assert len(result["levels"]) == 8
    for level in result["levels"]:
        assert level["coverage"] == region.contains(scores, level["confidence"]).mean()


def test_breakdowns_and_the_worst_slab_find_the_weak_rows(store, rng):
    result = otcp_dist.evaluate(uneven(rng, 20_000), store, by="site,hour,x_load")
    assert result["coverage_low"] < 0.9 < result["coverage_high"]
    assert result["coverage_high"] - result["coverage_low"] > 2 * 1.96 * 0.3 / np.sqrt(4000)
    assert list(lines(result, "site")) == ["(missing)", "north", "south"]
    assert list(lines(result, "hour")) == [str(hour) for hour in range(12)]
    assert [line["coverage"] < 0.7 for line in lines(result, "x_load").values()] == [0, 0, 0, 0, 1]
    assert result["worst_slab"]["coverage"] < 0.7
    assert "x_load" in result["worst_slab"]["where"]


def test_results_do_not_depend_on_partitions_workers_or_format(store, rng, tmp_path):
    table = uneven(rng, 40_000)
    pyarrow.csv.write_csv(table.select(table.column_names[::-1]), tmp_path / "rows.csv")
    expected = otcp_dist.evaluate(table, store, by="site,x_load")
    path = write(table, tmp_path / "rows.parquet", row_group_size=999)
    assert otcp_dist.evaluate(path, store, by="site,x_load", workers=1) == expected
    assert otcp_dist.evaluate(tmp_path / "rows.csv", store, by="site,x_load") == expected


def test_intervals_count_blocks(store, rng):
    table = uneven(rng, 6000)
    plain, blocked = otcp_dist.evaluate(table, store), otcp_dist.evaluate(table, store, block="hour")
    assert blocked["blocks"] == 12
    assert blocked["coverage_low"] < 0.7 < 0.85 < plain["coverage_low"]
    assert otcp_dist.evaluate(stream(rng, 120, rows=20), store, time="time")["blocks"] == 120


def test_pending_rows_are_no_misses(store, rng):
    table = uneven(rng, 40_000)
    known = otcp_dist.evaluate(table[:100], store, by="site,x_load")
    blank = table.set_column(1, "y_a", pc.if_else(np.arange(40_000) >= 100, None, table["y_a"]))
    assert otcp_dist.evaluate(blank, store, by="site,x_load") == known | {"pending": 39_900}
    with pytest.raises(InputError, match="true values yet"):
        otcp_dist.evaluate(blank[100:], store)


def test_label_sets_are_broken_down_by_class_and_size(rng, tmp_path):
    otcp_dist.calibrate(label_table(rng, 4000), tmp_path, method="lac", group="label", confidence=0.97)
    result = otcp_dist.evaluate(label_table(rng, 4000), tmp_path)
    json.dumps(result, allow_nan=False)
    assert list(lines(result, "label")) == ["cat", "dog"]
    assert result["member_coverage"] <= result["coverage"]
    sizes = lines(result, "(size)")
    assert sum(int(size) * line["rows"] for size, line in sizes.items()) / 4000 == pytest.approx(
        result["mean_size"]
    )


def test_groups_and_adaptive_sizes_get_lines_unasked(rng, tmp_path):
    otcp_dist.calibrate(uneven(rng, 4000), tmp_path, method="box", group="site", adapt="x_load")
    table = uneven(rng, 40_000)
    blank = table.set_column(1, "y_a", pc.if_else(np.arange(40_000) >= 4000, None, table["y_a"]))
    result = otcp_dist.evaluate(blank, tmp_path)
    assert sum(line["rows"] for line in lines(result, "site").values()) == 4000
    sizes = [line["mean_size"] for line in lines(result, "(size)").values()]
    assert sizes == sorted(sizes)
    assert sizes[-1] > 2 * sizes[0]


def test_ready_scores_that_have_grown_get_a_note(rng, tmp_path):
    otcp_dist.calibrate({"s": rng.exponential(size=(2000, 2))}, tmp_path, method="box")
    result = otcp_dist.evaluate({"s": 2 * rng.exponential(size=(2000, 2))}, tmp_path)
    assert result["worst_slab"] is None
    assert "below the level" in result["notes"][0]


def test_bad_input_is_refused(store, rng):
    table = uneven(rng, 200)
    for message, data, options in [
        ("no true values", table.drop_columns(["y_a", "y_b"]), {}),
        ("Check --by", table, {"by": "region"}),
        ("--slab takes numeric", table, {"slab": "site"}),
        ("Convert it", table.append_column("box", pa.array([{"a": 1}] * 200)), {"by": "box"}),
    ]:
        with pytest.raises(InputError, match=message):
            otcp_dist.evaluate(data, store, **options)


@pytest.mark.parametrize("times_in_the_day", [1, 24, 500])
def test_one_bad_day_is_told_from_chance_after_years_of_calibration(rng, tmp_path, times_in_the_day):
    start, minute = np.datetime64("2022-01-01", "us"), np.timedelta64(1, "m")
    years = regression_table(rng.normal(size=(7300, 2)), time=start + np.arange(7300) * 144 * minute)
    otcp_dist.calibrate(years, tmp_path, time="time", method="ellipsoid")
    times = start + (800 * 1440 + np.arange(500) % times_in_the_day * (1440 // times_in_the_day)) * minute
    result = otcp_dist.evaluate(regression_table(2 * rng.normal(size=(500, 2)), time=times), tmp_path)
    assert result["coverage_high"] < 0.75
    assert "below the level" in result["notes"][0]
