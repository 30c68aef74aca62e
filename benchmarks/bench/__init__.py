"""`make bench`: each piece of work beside its reference, in one interleaved run."""
