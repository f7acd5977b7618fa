"""From limits to a certified model: the plan, the scores and the search."""
