"""Runs the command in this process, through its real entry point."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from unittest import mock

import pytest

from otel_effects.cli.main import main


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def operations(self):
        return [found for found in self.objects if "finding" not in found]

    @property
    def complaint(self):
        """The one line that bad input earns."""
        assert self.code == 2
        (line,) = self.err.splitlines()
        return line


def cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["otel-effects", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as exited,
    ):
        main()
    return Finished(exited.value.code or 0, out.getvalue(), err.getvalue())
