"""One run's view of memory. Changes apply at once, and are replayed on the newer document if another run saved."""

import random
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

from triage.domain.clock import now
from triage.errors import TriageError
from triage.memory import encoding
from triage.memory.schema import KeyLock, MemoryDocument
from triage.memory.stores import MemoryStore, StoreError

LOCK_TTL = timedelta(minutes=10)  # shorter than the gap between sweeps, so a killed run delays nothing
_MAX_SAVE_ATTEMPTS = 12
_BACKOFF_STEP_SECONDS = 0.05  # added to the maximum retry delay with each attempt

DocumentUpdate = Callable[[MemoryDocument], object]


class Memory:
    def __init__(self, store: MemoryStore, warn: Callable[[str], None], *, writable: bool) -> None:
        self.location = store.location
        self._store = store
        self._warn = warn
        self._writable = writable
        self._document: MemoryDocument | None = None
        self._pending_updates: list[DocumentUpdate] = []
        self._stored_json = ""  # the document as it was last read or saved
        self.is_new = True  # nothing has been stored yet
        self.failure: str | None = None  # why it cannot be saved

    @property
    def document(self) -> MemoryDocument:
        if self._document is None:
            self._reload()
        assert self._document is not None
        return self._document

    def load(self) -> None:
        """Load the document eagerly, so that a newer format is rejected before any work."""
        self._reload()

    def change(self, change: DocumentUpdate) -> None:
        change(self.document)
        self._pending_updates.append(change)

    @property
    def has_changed(self) -> bool:
        return bool(self._pending_updates) and encoding.serialize_document(self.document) != self._stored_json

    def save(self) -> bool:
        """Store the pending changes. Return False if they could not be saved."""
        if not self._pending_updates:
            return True
        if not self._writable:
            return False
        for attempt in range(_MAX_SAVE_ATTEMPTS):
            self.document.prune(now())
            text = encoding.serialize_document(self.document)
            try:
                is_saved = text == self._stored_json or self._store.compare_and_swap(encoding.encode_document(text))
            except StoreError as error:
                self._disable_writes(error)
                return False
            if is_saved:
                self._stored_json = text
                self._pending_updates = []
                self.is_new = False
                return True
            time.sleep(random.uniform(0, _BACKOFF_STEP_SECONDS * attempt))
            self._reload()
        return False

    def describe_save_failure(self) -> str:
        """Explain why `save` returned False."""
        return self.failure or f"Other runs kept changing memory at {self.location}."

    @contextmanager
    def lock_keys(self, keys: Collection[str]) -> Iterator[Callable[[Collection[str]], bool]]:
        """Lock `keys` against writes by other runs. Yield a predicate that checks if given keys are still locked."""
        if not self._writable or not keys:
            yield lambda _: True
            return
        with self._store.lock() as is_locked:
            nonce = secrets.token_hex(8)  # two pushes of the same commit would both succeed
            if is_locked:
                self._reload()
                self.save()  # persist the planned writes, in case the run is killed
            else:
                self._save_lock(keys, KeyLock(nonce=nonce, expires=now() + LOCK_TTL))

            def has_locks(required_keys: Collection[str]) -> bool:
                return is_locked or all(self._has_lock(key, nonce) for key in required_keys if key in keys)

            try:
                yield has_locks
            finally:
                self.change(lambda document: _release_locks(document, nonce))
                self.save()

    def _save_lock(self, keys: Collection[str], lock: KeyLock) -> None:
        """Store `lock` on each of `keys` that no other run has locked."""

        def apply(document: MemoryDocument) -> None:
            document.prune(now())
            document.locks = dict.fromkeys(keys, lock) | document.locks

        self._reload()
        self.change(apply)
        if not self.save() and self._writable:
            self.change(lambda document: _release_locks(document, lock.nonce))
            raise TriageError("Other runs kept changing memory, so nothing was filed: give sweeps a concurrency group.")

    def _has_lock(self, key: str, nonce: str) -> bool:
        lock = self.document.locks.get(key)
        return lock is not None and lock.nonce == nonce and lock.expires > now()

    def _reload(self) -> None:
        """Reread the store and replay this run's changes. If the read fails, keep the current document."""
        try:
            text = self._store.read()
        except StoreError as error:
            self._disable_writes(error)
            self._document = self._document or MemoryDocument()
            return
        self.is_new = text is None
        self._document = self._decode_text(text)
        for change in self._pending_updates:
            change(self._document)

    def _decode_text(self, text: str | None) -> MemoryDocument:
        try:
            document = MemoryDocument() if text is None else encoding.decode_document(text, self.location)
        except encoding.NewerFormatError:
            self._writable = False
            raise
        except ValueError, RecursionError:
            self._warn(f"Memory at {self.location} is damaged, so it is being rebuilt from the tracker.")
            self._stored_json = ""
            return MemoryDocument()
        self._stored_json = encoding.serialize_document(document)
        return document

    def _disable_writes(self, error: StoreError) -> None:
        self._writable = False
        self.failure = str(error)
        self._warn(f"{error} Without memory, no paid model request is sent and overlapping runs are not serialized.")


def _release_locks(document: MemoryDocument, nonce: str) -> None:
    document.locks = {key: lock for key, lock in document.locks.items() if lock.nonce != nonce}
