"""Progress on standard error: a bar in a terminal, and a line now and then in logs and
notebooks.
"""

import sys
import time
from collections.abc import Iterator

_SECONDS_BETWEEN_LINES = 10


def counted(total: int, description: str, show: bool = True) -> Iterator[int]:
    from rich.console import Console  # Slow to load.
    from rich.progress import track  # Slow to load.

    if show and sys.stderr.isatty():
        yield from track(
            range(total), description, console=Console(stderr=True), transient=True
        )
        return
    last_line = time.monotonic()
    for done in range(total):
        if show and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            print(f"{description}: {done:,} of {total:,}", file=sys.stderr)
            last_line = time.monotonic()
        yield done
