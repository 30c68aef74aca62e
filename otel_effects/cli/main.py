"""The command tree, and the one place where an error becomes a line and an exit code."""

import sys
from importlib.metadata import entry_points

import typer

from otel_effects.cli import (
    analyze,
    demo,
    doctor,
    init,
    ops,
    probes,
    proxy,
    readiness,
    reconcile,
    surface,
    verify,
)
from otel_effects.cli.output import BAD_INPUT, BadUsage, say
from otel_effects.contracts.errors import ContractError
from otel_effects.ledger.acts import NotResolved
from otel_effects.lint.errors import BadSource
from otel_effects.store.errors import StoreError

app = typer.Typer(
    help="Find out what an agent's tool calls really did.\n\n"
    "Exit codes: 0 fine; 1 something needs attention; 2 bad usage or input.",
    epilog="Example: otel-effects analyze traces.jsonl",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(epilog="Example: otel-effects demo --keep demo-output")(demo.demo)
app.command(epilog="Example: otel-effects analyze --config effects.yaml traces/*.jsonl.gz")(
    analyze.analyze
)
app.command(epilog="Example: otel-effects init --output effects.yaml")(init.init)
app.command(epilog="Example: otel-effects doctor --config otel-effects.yaml")(doctor.doctor)
app.command(epilog=verify.EXAMPLE)(verify.verify)
app.command(epilog="Example: otel-effects readiness --config otel-effects.yaml")(
    readiness.readiness
)
app.command(epilog=proxy.EXAMPLE)(proxy.proxy)
app.add_typer(ops.app, name="ops")
app.add_typer(probes.app, name="probes")
app.add_typer(surface.app, name="surface")
app.command(epilog="Example: otel-effects reconcile --app billing.tools --once")(
    reconcile.reconcile
)
for plugin in entry_points(group="otel_effects.commands"):
    app.add_typer(plugin.load())


def main() -> None:
    try:
        code = app(sys.argv[1:] or ["--help"], prog_name="otel-effects", standalone_mode=False)
    except (BadSource, BadUsage, ContractError, NotResolved, StoreError) as error:
        say(f"error: {error}")
        code = BAD_INPUT
    except typer.TyperException as error:
        message = " ".join(error.format_message().replace("Value error, ", "").split())
        say(f"error: {message} (see --help)")
        code = BAD_INPUT
    sys.exit(code)
