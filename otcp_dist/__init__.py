"""Optimal-transport conformal prediction."""
