"""Held-out evaluation beside an unconstrained baseline."""
