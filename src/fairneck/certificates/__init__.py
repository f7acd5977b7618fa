"""Upper bounds on what a model reveals, from rows that it never saw."""
