"""`serve` and `assets`. Every command imports this, so the service is loaded only when run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from otel_effects.cli.output import BadUsage, JsonOption, StoreOption, print_json, print_line, say
from otel_effects.cli.sources import ConfigOption
from otel_effects.contracts.durations import seconds
from otel_effects_processor.assets import write_assets
from otel_effects_processor.auth import OPERATOR_TOKEN, SEND_TOKEN, Access, is_loopback
from otel_effects_processor.options import (
    DEFAULT_GRACE,
    DEFAULT_GRPC,
    DEFAULT_HTTP,
    Address,
    Options,
    SetupError,
    checked_page_url,
    checked_url,
)

app = typer.Typer()


@contextmanager
def _setup_errors_as_usage() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise BadUsage(str(error)) from None


@app.command(epilog="Example: otel-effects serve --forward http://127.0.0.1:4318")
@_setup_errors_as_usage()
def serve(
    store: StoreOption = None,
    grpc: Annotated[str, typer.Option(metavar="HOST:PORT", help="For OTLP/gRPC.")] = DEFAULT_GRPC,
    http: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For OTLP/HTTP, metrics, the API and the page.")
    ] = DEFAULT_HTTP,
    forward: Annotated[
        str | None,
        typer.Option(metavar="OTLP_URL", help="Where verdict spans go: http(s):// or grpc(s)://."),
    ] = None,
    config: ConfigOption = None,
    grace: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a verdict must last to be announced.")
    ] = f"{DEFAULT_GRACE:g}s",
    trace_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Your trace viewer, with {trace_id} where the id goes."),
    ] = None,
    page_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The page's address, for links in messages and alerts."),
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A PEM certificate chain, for both ports.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its key.")] = None,
    open_reads: Annotated[
        bool, typer.Option("--open-reads", help="Ask for the operator token only to resolve.")
    ] = False,
    user_header: Annotated[
        str | None,
        typer.Option(metavar="HEADER", help="Where your sign-in proxy puts the operator's name."),
    ] = None,
    allow_unauthenticated: Annotated[
        bool,
        typer.Option("--allow-unauthenticated", help="Listen beyond loopback without the tokens."),
    ] = False,
) -> None:
    """Take spans by OTLP, and serve verdicts, metrics and the operator page.

    Bearer tokens are read from OTEL_EFFECTS_SEND_TOKEN and OTEL_EFFECTS_OPERATOR_TOKEN.
    """
    if bool(tls_cert) != bool(tls_key):
        raise BadUsage("--tls-cert and --tls-key go together")
    if trace_url and "{trace_id}" not in trace_url:
        raise BadUsage("--trace-url must hold {trace_id}")
    try:
        grace_seconds = seconds(grace)
    except ValueError as error:
        raise BadUsage(f"--grace: {error}") from None
    options = Options(
        store=store,
        grpc=Address.parse("--grpc", grpc),
        http=Address.parse("--http", http),
        forward=forward and checked_url("--forward", forward, "http", "https", "grpc", "grpcs"),
        config=config,
        trace_url=trace_url and checked_url("--trace-url", trace_url, "http", "https"),
        page_url=checked_page_url(page_url) if page_url else None,
        grace=grace_seconds,
        tls=(tls_cert, tls_key) if tls_cert and tls_key else None,
    )
    access = Access.from_environment(open_reads=open_reads, user_header=user_header)
    if not allow_unauthenticated:
        _check_exposure(options, access)
    try:
        from otel_effects_processor.service import run
    except ModuleNotFoundError as error:
        raise BadUsage(f"{error.name} is missing; install otel-effects[processor]") from None
    run(options, access, say)


@app.command(epilog="Example: otel-effects assets observability")
@_setup_errors_as_usage()
def assets(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="It is made if need be.")],
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write out the dashboards, the alert rules, their runbook and the Collector's config."""
    for path in write_assets(folder, force=force):
        print_json({"path": str(path)}) if as_json else print_line(str(path))


def _check_exposure(options: Options, access: Access) -> None:
    for address, variable, token in (
        (options.grpc, SEND_TOKEN, access.send_tokens),
        (options.http, SEND_TOKEN, access.send_tokens),
        (options.http, OPERATOR_TOKEN, access.operator_token),
    ):
        if not token and not is_loopback(address.host):
            raise BadUsage(
                f"{address} is beyond loopback; set {variable}, or pass --allow-unauthenticated"
            )
