"""The HTML page and the JSON beside it."""
