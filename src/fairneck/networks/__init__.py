"""The fitted parts of a model: stacked layers, likelihoods and boosted scores."""
