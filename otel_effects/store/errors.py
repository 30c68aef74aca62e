"""What can go wrong with a store."""


class StoreError(Exception):
    """The store cannot be used. The message names the cause and the fix."""


class UnreadableRecord(StoreError):
    """One stored operation is damaged. The others can still be used."""
