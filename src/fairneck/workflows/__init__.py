"""Whole jobs built on the estimators: audits, reports of a fit, and sweeps."""
