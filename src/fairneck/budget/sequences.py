"""Test many candidates on the same rows, with no loss of confidence."""

from collections.abc import Callable, Mapping

# The share of the error that the first of several starts gets.
FIRST_SHARE = 0.75


def fallback_test(
    passes: Callable[[int, float], bool], n_candidates: int, errors: Mapping[int, float]
) -> list[int]:
    """The candidates that pass, in an order that was fixed without the certifying rows.

    `errors` gives some candidates a share of the error each, to start with. A candidate
    that passes hands all its error on to the next, and one that fails loses it. So the
    chance of any false pass is at most the sum of `errors`, however many candidates
    there are (the fallback procedure of Wiens, 2003).
    """
    passed = []
    error = 0.0
    for candidate in range(n_candidates):
        error += errors.get(candidate, 0)
        if error and passes(candidate, error):
            passed.append(candidate)
        else:
            error = 0
    return passed


def shared_among(starts: list[int], error: float) -> dict[int, float]:
    """Most of the error goes to the first, a safe one, which hands it on."""
    first, *later = starts
    errors = {first: error * (FIRST_SHARE if later else 1)}
    for start in later:
        errors[start] = errors.get(start, 0) + error * (1 - FIRST_SHARE) / len(later)
    return errors
