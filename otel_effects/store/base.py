"""What a backend implements."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from otel_effects.store.errors import StoreError
from otel_effects.store.transaction import Transaction

BUSY_TIMEOUT = 5.0


class Store(ABC):
    """Connects on first use, is safe to share between threads, and fails with `StoreError`."""

    location: str = ""  # Fit to be shown: it holds no password.

    @abstractmethod
    def read(self) -> AbstractContextManager[Transaction]:
        """A consistent view, which does not hold up other processes' writes."""

    @abstractmethod
    def write(self, *, durable: bool = False) -> AbstractContextManager[Transaction]:
        """No other writer changes what it has locked. A durable one is on disk at the end."""

    @abstractmethod
    def close(self) -> None: ...


class UnusableStore(Store):
    """Stands in for a store that is set up wrongly, so that each use reports the cause."""

    def __init__(self, cause: str) -> None:
        self._cause = cause

    def read(self) -> AbstractContextManager[Transaction]:
        raise StoreError(self._cause)

    def write(self, *, durable: bool = False) -> AbstractContextManager[Transaction]:
        raise StoreError(self._cause)

    def close(self) -> None:
        """There is nothing to close."""
