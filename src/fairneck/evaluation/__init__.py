"""Attackers, measurements, and the alternatives to compare with."""
