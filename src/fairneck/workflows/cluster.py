"""Run jobs one after another here, or at once on a Dask cluster."""

import asyncio
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from fairneck.errors import FairneckWarning, InputError
from fairneck.extras import require

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")
# A scheduler answers at once, but its workers may have to be started first.
_PATIENCE_SECONDS = 30
_WORKER_PATIENCE_SECONDS = 300


@contextmanager
def connected(cluster: Any) -> Iterator[Any]:
    """A client with at least one worker, for a client, a cluster or an address.

    None stays None.
    """
    if cluster is None:
        yield None
        return
    require("dask", "A cluster")
    from distributed import Client

    try:
        if isinstance(cluster, str):
            # In a thread, because a notebook's own event loop is already running in
            # this one.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, _greet(cluster)).result()
        client = (
            cluster
            if isinstance(cluster, Client)
            else Client(cluster, timeout=_PATIENCE_SECONDS, set_as_default=False)
        )
    # Dask takes the first bytes of another program's answer, such as a dashboard's, for
    # a huge size.
    except (OSError, ValueError, TypeError, MemoryError) as error:
        raise InputError(
            f"No Dask scheduler answers at {cluster!r}. Start one with: dask scheduler"
        ) from error
    try:
        try:
            client.wait_for_workers(1, timeout=_WORKER_PATIENCE_SECONDS)
        except TimeoutError as error:
            raise InputError(
                "The cluster has no worker. Start some with: dask worker ADDRESS"
            ) from error
        yield client
    finally:
        if client is not cluster:
            client.close()


async def _greet(address: str) -> None:
    """Try the handshake first: a client waits for ever at a port that stays silent."""
    from distributed import Security
    from distributed.comm.core import connect

    settings = Security().get_connection_args("client")
    channel = await asyncio.wait_for(
        connect(address, _PATIENCE_SECONDS, **settings), _PATIENCE_SECONDS
    )
    await channel.close()


def n_workers(client: Any) -> int:
    return 1 if client is None else max(1, len(client.nthreads()))


def results(
    client: Any,
    work: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Sequence[Task],
) -> Iterator[tuple[int, Result]]:
    """Each task's position and result, once, as it ends.

    Dask gives the tasks of a lost worker to another.
    """
    if client is None or not tasks:
        yield from ((at, work(shared, task)) for at, task in enumerate(tasks))
        return
    from distributed import as_completed

    # As the result of a task, it can be made again if every worker that holds it is
    # lost.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        remote = client.submit(pickle.loads, pickle.dumps(shared), pure=False)
    # Dask would look inside a task's lists and dataclasses, and rebuild them.
    positions = {
        client.submit(_recorded, work, remote, pickle.dumps(task), pure=False): at
        for at, task in enumerate(tasks)
    }
    try:
        for future in as_completed(positions, loop=client.loop):
            result, messages = future.result()
            for message in messages:
                warnings.warn(message, stacklevel=3)
            yield positions.pop(future), result
    finally:
        client.cancel(list(positions))


def _recorded(
    work: Callable[[Any, Any], Result], shared: Any, task: bytes
) -> tuple[Result, list[Warning | str]]:
    """A worker's warnings are for the user, who does not read its log."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FairneckWarning)
        result = work(shared, pickle.loads(task))
    return result, [
        each.message for each in caught if issubclass(each.category, FairneckWarning)
    ]
