"""The one loss, and the published methods and budgets as settings of it."""
