"""Which rows are about one person.

A bound counts people, so repeated rows must not pass for new ones.

Rows of a coarse table coincide honestly, and counting those once would change whom the
bound is about. The two cases differ in their neighbours: where rows coincide by chance,
many more rows differ in just one cell. docs/certificate.md gives the test and what it
cannot see.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairneck.data.sample import Rows, Sample, id_text
from fairneck.errors import InputError
from fairneck.io.cells import factorize, has_fractions

Codes = NDArray[np.intp]
Floats = NDArray[np.float64]

# Further columns are compared as one, which bounds the work on wide tables.
_MOST_COLUMNS = 100
# A table with fewer distinct rows than this is a table of categories.
_LEAST_DISTINCT_ROWS = 30
# A representation with no more distinct rows than this may be a codebook.
_MOST_CENTRES = 256
# A row is isolated if its neighbours foretell fewer honest twins than this.
_ISOLATED = 0.1
# Honest tables repeat their isolated rows less than once per foretold twin; the rest is
# room for odd ones.
_ROOM_FOR_CHANCE = 1.5
_STANDARD_ERRORS = 4
# One repeat shows copies in a fine table. In a coarse one, only many do.
_REPEATS = np.array([1, 3, 9])
_LEAST_EXCESS = np.array([0.1, 0.5, 0.5])
# Where chance repeats fewer rows than this share, a repeat is a copy even under another
# id.
_NO_CHANCE = 0.01
# One row is in doubt if it occurs this often, and this many times as often as others do
# or its neighbours foretell.
_LEAST_PILE = 20
_PILE_FACTOR = 10
# The variance of resampled rows' counts is at most about 1.3 times their mean less one.
_MOST_DISPERSION = 2.5
# Merging a smaller share of a group moves none of its rates by more than that share.
_NOTABLE_COPIES = 0.01
# An identifier has many values, few rows for each, and hardly any value that two groups
# share.
_LEAST_IDENTIFIER_VALUES = 100
_MOST_ROWS_PER_IDENTIFIER = 400
_LEAST_REPEATED_SHARE = 0.1
_LEAST_EXPECTED_CLASHES = 15
_MOST_CLASHES_SHARE = 0.03
# Chance repeats fewer of a measurement's values than this, even in float32.
_MOST_REPEATED_MEASUREMENTS = 0.01
_ASK_FOR_IDS = (
    "Say who each row is about with ids= (--id). If every row is another person, "
    "pass ids=range(len(X)) (--distinct-people)."
)


def person_of_row(sample: Sample, z: pd.DataFrame | None = None) -> Rows:
    """A number from 0 up for each row, shared by rows with one id and by copies.

    `z` is an audited table beside X.
    """
    person = np.arange(len(sample))
    if sample.ids is not None:
        person = id_text(sample.ids).dictionary_encode().indices.to_numpy()
    attributes = [
        *_columns(sample.sensitive).values(),
        *_columns(sample.private).values(),
    ]
    labels = [_joint(attributes, len(sample)), *_columns(sample.y).values()]
    X = sample.X
    if sample.images is not None:
        X = pd.DataFrame(sample.images.identity[:, :2])
    for table in (X,) if z is None or z is X else (X, z):
        if _is_distinct_measurements(table):
            continue
        columns = _columns(table)
        if columns:
            features = _with_indicators_joined(list(columns.values()))
            is_audited = z is not None and table.equals(z)
            is_coarse = is_audited and _is_codebook(features, labels[0])
            copies = _copies(
                features, labels, person, sample.ids is not None, is_coarse
            )
            n_copies = len(copies) - copies.max() - 1
            if n_copies and not _has_own_measurement(table):
                person = _merged(person, copies)
            elif n_copies >= _LEAST_REPEATED_SHARE * len(copies) and sample.ids is None:
                _check_for_identifier(columns, labels[0] + 1, person)
                raise InputError(
                    f"{n_copies:,} rows repeat another in all but their measurements, "
                    "far more than chance explains. Rows of one person must count "
                    f"once. {_ASK_FOR_IDS}"
                )
        for attribute in attributes if sample.ids is None else ():
            _check_for_identifier(columns, attribute, person)
    return person


def _is_codebook(columns: list[Codes], groups: Codes) -> bool:
    """Whether the rows are a few centres, most of which several groups share.

    A centre has no neighbours, since any column gives all the others. But a person has
    one group, so these are clusters of people, and not copies.
    """
    row = _joint(columns, len(groups))
    n_centres = row.max() + 1
    has_key = any(len(np.unique(codes)) == n_centres for codes in columns)
    if n_centres > _MOST_CENTRES or not has_key:
        return False
    is_shared = pd.Series(groups).groupby(row).transform("nunique") > 1
    return bool(is_shared.mean() > 0.5)


def _columns(frame: pd.DataFrame | None) -> dict[str, Codes]:
    """Codes from 0 up for the columns whose values repeat.

    The others may be row numbers, which copies need not share.
    """
    if frame is None:
        return {}
    coded = {
        str(name): factorize(column)[0] + 1
        for name, column in frame.iloc[:, :_MOST_COLUMNS].items()
    }
    coded = {name: codes for name, codes in coded.items() if codes.max() < len(frame)}
    if (
        frame.shape[1] > _MOST_COLUMNS
        and coded
        and _joint(list(coded.values()), len(frame)).max() + 1 < len(frame)
    ):
        rest = pd.util.hash_pandas_object(frame.iloc[:, _MOST_COLUMNS:], index=False)
        coded["the further columns"] = pd.factorize(rest)[0]
    return coded


def _is_distinct_measurements(table: pd.DataFrame) -> bool:
    """Whether the table plainly has no copies and no identifier, as with embeddings.

    One sort shows that, where the full test would code every column.
    """
    table = table.iloc[:, :_MOST_COLUMNS]
    if not all(dtype in (np.float32, np.float64) for dtype in table.dtypes):
        return False
    ranked = np.array(table.to_numpy().T, order="C")
    ranked.sort(axis=1)
    # Missing values sort last and are never greater, so they count as repeats.
    n_repeats = np.count_nonzero(~(ranked[:, 1:] > ranked[:, :-1]), axis=1)
    if (n_repeats > _MOST_REPEATED_MEASUREMENTS * len(table)).any():
        return False
    # Copies agree in every column that repeats at all, so a few of those rule them out.
    repeating = np.flatnonzero(n_repeats)[:3]
    return not table.iloc[:, repeating].duplicated().any()


def _has_own_measurement(table: pd.DataFrame) -> bool:
    """Whether some fraction differs in every row, so that no row is a copy."""
    return any(
        column.is_unique and has_fractions(column.iloc[:_LEAST_DISTINCT_ROWS])
        for _, column in table.iloc[:, :_MOST_COLUMNS].items()
    )


def _with_indicators_joined(columns: list[Codes]) -> list[Codes]:
    """One-hot columns as the category that they spell.

    Apart, no two rows could differ in just one of them.
    """
    joined: list[Codes] = []
    is_block_open = False
    for codes in columns:
        if codes.max() != 2 or codes.min() != 1:
            joined.append(codes)
            is_block_open = False
            continue
        is_on = codes == 1 + np.bincount(codes)[1:].argmin()
        if is_block_open and not joined[-1][is_on].any():
            joined[-1][is_on] = joined[-1].max() + 1
        else:
            joined.append(is_on.astype(np.intp))
            is_block_open = True
    return joined


def _terms(columns: list[Codes]) -> list[NDArray[np.uint64]]:
    """Random numbers for the cells.

    Their sum tells rows apart, and less one term it does so but for that column.
    """
    rng = np.random.default_rng(0)
    return [
        rng.integers(2**64, size=codes.max() + 1, dtype=np.uint64)[codes]
        for codes in columns
    ]


def _joint(columns: list[Codes], n_rows: int) -> Codes:
    return np.asarray(
        pd.factorize(sum(_terms(columns), np.zeros(n_rows, dtype=np.uint64)))[0]
    )


def _first_rows(codes: Codes) -> Rows:
    return np.unique(codes, return_index=True)[1]


@dataclass(frozen=True)
class _DistinctRows:
    """How often each occurs, and what chance would give.

    `twins` is the number of other people expected to have the same row, if each
    distinct row is one person. `rows_by_chance` is the number of equal rows expected if
    each row is one.
    """

    counts: NDArray[np.intp]
    twins: Floats
    rows_by_chance: Floats

    @classmethod
    def of(cls, columns: list[Codes], counts: NDArray[np.intp]) -> Self:
        terms = _terms(columns)
        whole = np.sum(terms, axis=0)
        n_others = counts.sum() - counts
        twins = np.zeros(len(counts))
        rows_by_chance = np.zeros(len(counts))
        for codes, term in zip(columns, terms, strict=True):
            # Neighbours agree in all other columns. The odds of the value say how many
            # would agree in this one too.
            sharing = np.bincount(codes, counts)[codes] - counts
            odds = sharing / (n_others - sharing).clip(1)
            rest = pd.factorize(whole - term)[0]
            twins = np.maximum(twins, odds * (np.bincount(rest)[rest] - 1))
            rows_by_chance += odds * (np.bincount(rest, counts)[rest] - counts)
        return cls(counts, twins, rows_by_chance)

    def count_people(
        self, rows: Rows, has_ids: bool, is_coarse: bool
    ) -> NDArray[np.intp]:
        """The people behind each of these distinct rows, of one group and class."""
        counts = self.counts[rows]
        can_tell = len(counts) >= _LEAST_DISTINCT_ROWS and not has_ids
        times = np.gcd.reduce(counts)
        if can_tell and np.ptp(counts) and times > 1:
            # Even a coarse table shows that it was repeated as a whole.
            return np.asarray(counts // times)
        if is_coarse:
            return counts
        is_isolated = self.twins[rows] < _ISOLATED
        chance = -np.expm1(-_ROOM_FOR_CHANCE * self.twins[rows].mean())
        has_copies = _are_beyond_chance(counts[is_isolated], chance) and (
            chance < _NO_CHANCE or not has_ids
        )
        copies_each = np.median(counts[is_isolated]) if has_copies else 1

        is_pile = counts >= max(_LEAST_PILE, _PILE_FACTOR * copies_each)
        in_doubt = (
            is_pile & is_isolated & (counts > _PILE_FACTOR * self.rows_by_chance[rows])
        )
        # As copies, these rows would at least double the variance of the group's rate.
        if can_tell and np.square(counts[in_doubt]).sum() > counts.sum():
            raise InputError(
                f"One row occurs {counts[in_doubt].max():,} times, and no other row "
                f"is like it, so it may be one person or many. {_ASK_FOR_IDS}"
            )
        if not has_copies:
            return counts
        if _are_uneven(counts[is_isolated & ~is_pile]):
            if has_ids:
                return counts
            raise InputError(
                "Some rows repeat far more often than others. They may be copies, or "
                "people who are alike, and the gaps differ with the reading. Remove "
                f"any copies. {_ASK_FOR_IDS}"
            )
        # Rows that people do share are copied as often as the isolated ones.
        is_one_person = is_isolated & ~is_pile
        copies_each = max(copies_each, counts[is_one_person].mean())
        # Rounded down unless nearly whole, since too few people is the safe error.
        shared = (counts / copies_each + 0.25).astype(np.intp)
        return np.where(is_one_person, 1, np.maximum(1, shared))


def _are_uneven(counts: NDArray[np.intp]) -> bool:
    """Whether merging would change whom the rows stand for.

    Resampling copies rows whatever they hold, and its counts vary little.
    """
    n_copies = counts.sum() - len(counts)
    if n_copies < max(_LEAST_PILE, _NOTABLE_COPIES * len(counts)):
        return False
    return bool(counts.var() > _MOST_DISPERSION * (counts.mean() - 1))


def _are_beyond_chance(counts: NDArray[np.intp], chance: float) -> bool:
    """Whether too many rows recur, if each further occurrence has this `chance`."""
    tails = chance**_REPEATS
    expected = tails * len(counts)
    excess = (counts[:, None] > _REPEATS).sum(axis=0) - expected
    is_beyond = excess > _STANDARD_ERRORS * np.sqrt(expected * (1 - tails))
    # Where chance is at work at all, it is only roughly known, and a few rows too many
    # prove nothing.
    is_many = (excess > _LEAST_EXCESS * len(counts)) | (chance < _NO_CHANCE)
    return bool((is_beyond & is_many).any())


def _copies(
    columns: list[Codes],
    labels: list[Codes],
    person: Rows,
    has_ids: bool,
    is_coarse: bool,
) -> Rows:
    """A number for each row, shared by a row and its copies."""
    n_rows = len(person)
    kind = _joint([*columns, *labels], n_rows)
    n_kinds = kind.max() + 1
    if n_kinds == n_rows or n_kinds < _LEAST_DISTINCT_ROWS:
        return np.arange(n_rows)
    # One person's equal rows are known to be one already.
    occurrence = _joint([kind, person], n_rows)
    first = _first_rows(occurrence)
    examples = _first_rows(kind)
    distinct = _DistinctRows.of(
        [codes[examples] for codes in (*columns, *labels)], np.bincount(kind[first])
    )
    n_people = np.empty(n_kinds, dtype=np.intp)
    cell = pd.Series(_joint(labels, n_rows)[examples])
    for rows in cell.groupby(cell).indices.values():
        n_people[rows] = distinct.count_people(rows, has_ids, is_coarse)
    turn = pd.Series(kind[first]).groupby(kind[first]).cumcount().to_numpy()
    return _joint([kind, turn[occurrence] % n_people[kind]], n_rows)


def _merged(first: Rows, second: Rows) -> Rows:
    """Rows that share a number in either list share one in the result."""
    from scipy.sparse import coo_array  # Slow to load.
    from scipy.sparse.csgraph import connected_components  # Slow to load.

    if second.max() + 1 == len(second):
        return first
    size = first.max() + second.max() + 2
    links = coo_array(
        (np.ones(len(first)), (first, second + first.max() + 1)), shape=(size, size)
    )
    return np.asarray(
        pd.factorize(connected_components(links, directed=False)[1][first])[0]
    )


def _check_for_identifier(
    columns: dict[str, Codes], attribute: Codes, person: Rows
) -> None:
    """Refuse a column whose equal cells share their group far more than by chance.

    People do not change group, so that is what an identifier looks like.
    """
    rows = _first_rows(person)
    rows = rows[attribute[rows] > 0]
    groups = attribute[rows]
    clash_rate = 1 - np.square(np.bincount(groups) / len(rows)).sum()
    # The attribute's own column is no identifier, however many values it has.
    least_values = max(_LEAST_IDENTIFIER_VALUES, 2 * attribute.max())
    for name, all_codes in columns.items():
        # Code 0 is an empty cell.
        known = np.flatnonzero(all_codes[rows])
        codes = all_codes[rows[known]]
        is_counted = np.bincount(codes)[codes] <= _MOST_ROWS_PER_IDENTIFIER
        codes = codes[is_counted]
        n_values = np.count_nonzero(np.bincount(codes))
        n_repeats = len(codes) - n_values
        expected = clash_rate * n_repeats
        is_candidate = (
            n_values >= least_values and n_repeats >= _LEAST_REPEATED_SHARE * len(rows)
        )
        if not is_candidate or expected < _LEAST_EXPECTED_CLASHES:
            continue
        own_groups = groups[known[is_counted]]
        one_group = np.zeros(codes.max() + 1, dtype=np.intp)
        one_group[codes] = own_groups
        if (own_groups != one_group[codes]).sum() <= _MOST_CLASHES_SHARE * expected:
            raise InputError(
                f"Column {name!r} looks like an identifier: its {n_values:,} values "
                "repeat, each within one group. Rows of one person must count once. "
                f"{_ASK_FOR_IDS}"
            )
