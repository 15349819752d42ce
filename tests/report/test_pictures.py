import numpy as np
import pandas as pd
import pytest

from otcp_dist import fit_region
from otcp_dist.demo.synthetic import mixture_residuals
from otcp_dist.report.pictures import methods_figure, region_figure, rows_figure


def test_the_drawn_outline_is_the_edge_of_the_region(rng):
    scores = mixture_residuals(3000, rng)
    region = fit_region(scores)
    [axes] = methods_figure({"otcp": region}, scores).axes
    [outline] = axes.collections[1].get_paths()
    assert (outline.contains_points(scores) == region.contains(scores)).mean() > 0.995


@pytest.mark.parametrize(("d", "panels"), [(1, 1), (2, 3), (3, 3), (7, 6)])
def test_any_number_of_outputs_renders_whatever_their_names(rng, tmp_path, d, panels):
    scores = rng.normal(size=(400, d))
    figure = region_figure(
        fit_region(pd.DataFrame(scores, columns=[rf"$\bad{{{i}$" for i in range(d)])), scores
    )
    figure.savefig(tmp_path / "region.png", dpi=40)
    assert len(figure.axes) == panels
    assert all(np.size(axes.collections[0].get_paths()[0].vertices) for axes in figure.axes[-1:])


def test_each_row_s_region_is_drawn_around_its_own_prediction(rng):
    prediction = rng.uniform(1, 20, (1500, 2))
    region = fit_region(rng.normal(size=(1500, 2)) * prediction / 10, prediction=prediction)
    row = np.array([15.0, 4.0])
    truths = row + rng.normal(size=(2000, 2)) * row / 10
    _, follows = rows_figure(region, row[None], [truths]).axes
    [outline] = follows.collections[1].get_paths()
    covered = region.contains(truths - row, prediction=np.tile(row, (2000, 1)))
    assert (outline.contains_points(truths) == covered).mean() > 0.995
    assert "shared shape" in region_figure(region, truths).get_suptitle()


def test_a_region_that_may_be_unbounded_is_drawn_near_its_scores(rng):
    figure = region_figure(fit_region(rng.normal(size=(200, 2)), 0.98, method="published"))
    assert np.abs(figure.axes[0].get_xlim()).max() < 10
