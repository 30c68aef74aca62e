"""Verdicts from trace files, in bounded memory however large the files are."""
