"""From the bytes of a file to its records: compression, framing, JSON and CSV."""
