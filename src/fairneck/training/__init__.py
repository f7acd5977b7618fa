"""The one training loop, and the budget search around it."""
