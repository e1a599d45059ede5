"""Runs blocking calls on daemon threads, so that neither Ctrl-C nor a timeout waits for a slow service."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial


class CallTimeoutError(Exception):
    """The call did not finish before its timeout."""


def map_concurrently[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to all `items` concurrently, and return the results in order."""
    if len(items) < 2:
        return list(map(function, items))
    futures = [_start_thread(partial(function, item)) for item in items]
    return [future.result() for future in futures]


def call_with_timeout[R](timeout_seconds: float, function: Callable[[], R]) -> R:
    """Return `function()`, or raise `CallTimeoutError` after `timeout_seconds`.

    A socket timeout is not enough, because a response that arrives slowly never triggers it.
    """
    future = _start_thread(function)
    if not wait([future], min(timeout_seconds, threading.TIMEOUT_MAX)).done:
        raise CallTimeoutError
    return future.result()


def _start_thread[R](function: Callable[[], R]) -> Future[R]:
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
