"""From limits to a certified model: the plan, the scores, the candidates and the search."""
