"""The papers' own figures, in percent, by recipe and method.

None is a figure that is not given or not legible.
"""

_VFIB = ("accuracy_y", "accuracy_s", "discrimination")
_GAPS = ("demographic_parity_gap", "equalized_odds_gap")
_CHAPTER_5 = (
    "accuracy_y",
    "accuracy_gap",
    "min_group_accuracy",
    "cai_0.5",
    "cai_0.75",
    *_GAPS,
)
_CHAPTER_6 = ("accuracy_p", "accuracy_y", "accuracy_gap", *_GAPS)
_ON_P = "Baseline trained on P"

_TABLES: dict[str, tuple[tuple[str, ...], dict[str, tuple[float | None, ...]]]] = {
    "vfib-adult": (
        _VFIB,
        {
            "VFAE": (84.05, 66.27, 20.24),
            "VFIB": (84.06, 65.15, 19.56),
            "Unconstrained": (84.35,),
        },
    ),
    "vfib-mnist": (_VFIB, {"VFAE": (99.2, 70.96), "VFIB": (98.31, 70.16)}),
    "table-5.1": (
        _CHAPTER_5,
        {
            "Baseline": (73.4, 8.1, 69.3, None, None, 28.3, 36.3),
            "AD": (76.1, 2.4, 74.9, 3.6, 2.3),
            "IA": (71.5, 1.5, 70.7, 1.8, 1.9),
            "IB": (74.1, 2.1, 73.1, 3.4, 4.7, 18.6, 20.7),
            "CFB": (77.8, 1.7, 77.0, 5.4, 5.9),
            "RFIB(0.8, 36, 30)": (79.4, 0.5, 79.2, 6.8, 7.2, 16.2, 16.7),
            "RFIB(0.3, 30, 50)": (79.7, 1.8, 78.8, 6.3, 6.3, 9.8, 11.5),
            "RFIB(1.8, 30, 17)": (78.4, 0.2, 78.3, 6.4, 7.1, 15.6, 15.8),
        },
    ),
    "table-5.2": (
        _CHAPTER_5,
        {
            "Baseline": (76.0, 13.0, 69.5, None, None, 3.0, 16.0),
            "IB": (78.8, 3.5, 77.0, 6.1, 7.8, 0.5, 4.0),
            "CFB": (75.0, 6.0, 72.0, 3.0, 5.0, 5.0, 11.0),
            "RFIB(0.8, 36, 30)": (81.5, 6.0, 78.5, 6.3, 6.6, 3.0, 9.0),
            "RFIB(0.3, 30, 50)": (81.8, 4.5, 79.5, 7.1, 7.8, 11.5, 16.0),
        },
    ),
    # CAI 0.75 of IA and IB is misprinted, and is worked out from their other columns.
    "table-5.3": (
        _CHAPTER_5,
        {
            "Baseline": (70.6, 16.6, 62.3, None, None, 43.8, 60.4),
            "AD": (76.4, 9.6, 71.6, 3.2, 3.7),
            "IA": (75.3, 9.2, 70.7, 2.8, 3.75),
            "IB": (71.8, 14.9, 64.3, 1.4, 1.58, 36.6, 51.5),
            "CFB": (71.8, 13.3, 65.1, 2.2, 2.8, 38.3, 51.6),
            "RFIB(0.3, 30, 43)": (75.0, 10.9, 69.6, 5.0, 5.3, 29.0, 40.0),
            "RFIB(0.4, 1, 30)": (76.9, 5.1, 74.4, 8.9, 10.2, 2.7, 7.8),
        },
    ),
    # So is the minimum accuracy of IB and CFB.
    "table-5.4": (
        _CHAPTER_5,
        {
            "Baseline": (74.0, 16.5, 65.7, None, None, 27.5, 44.0),
            "IB": (73.9, 14.9, 66.45, 0.7, 1.1, 30.0, 44.9),
            "CFB": (75.6, 14.0, 68.6, 2.0, 2.3, 26.3, 40.3),
            "RFIB(0.2, 30, 29)": (83.6, 8.5, 79.3, 8.8, 8.4, 19.5, 28.0),
            "RFIB(0.2, 1, 30)": (82.1, 7.3, 78.4, 8.6, 8.9, 19.2, 26.4),
        },
    ),
    "table-6.1": (
        _CHAPTER_6,
        {
            "Baseline": (None, 72.2, 17.1, 33.0, 50.1),
            _ON_P: (92.3,),
            "RFPIB": (57.1, 75.6, 10.4, 16.1, 26.5),
        },
    ),
    "table-6.2": (
        _CHAPTER_6,
        {
            "Baseline": (None, 70.9, 0.8, 13.9, 14.6),
            _ON_P: (92.5,),
            "RFPIB": (66.7, 71.8, 0.3, 9.4, 9.8),
        },
    ),
    "table-6.3": (
        _CHAPTER_6,
        {
            "Baseline": (None, 75.9, 4.1, 22.4, 26.5),
            _ON_P: (85.9,),
            "RFPIB": (59.8, 79.9, 1.8, 16.7, 16.8),
        },
    ),
}


def published(recipe: str) -> dict[tuple[str, str], float]:
    """As fractions, by method and metric."""
    metrics, rows = _TABLES.get(recipe, ((), {}))
    return {
        (method, metric): round(value / 100, 6)
        for method, values in rows.items()
        for metric, value in zip(metrics, values, strict=False)
        if value is not None
    }
