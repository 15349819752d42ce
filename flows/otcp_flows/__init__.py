"""Prefect flows. This package is the only code that imports Prefect."""

from otcp_flows import environment

environment.prepare()
