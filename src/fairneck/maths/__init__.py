"""Divergences, mixture densities and bounds, as pure functions."""
