"""`make bench`: every benchmark, as Markdown tables."""

from benchmarks import backtest, conditional, drift, features, kernels, peers, scale, size
from benchmarks.figures import main

main(size.run, conditional.run, drift.run, backtest.run, kernels.run, peers.run, scale.run)
features.main()
