"""What can go wrong with a store."""


class StoreError(Exception):
    """The store cannot be used. The message names the cause and the fix."""


class UnreadableRecord(StoreError):
    """One stored operation is damaged. The others can still be used."""


class StoreMissing(StoreError):
    """There is no store yet, in a place where an agent could make one."""

    def __init__(self, location: str) -> None:
        super().__init__(f"there is no store at {location}; check --store or OTEL_EFFECTS_STORE")
        self.location = location
