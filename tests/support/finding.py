"""An agent and a processor in the test's own process, and what the page and the command find."""

from otel_effects_processor.web.queries import OperationQueries, OperationsQuery
from tests.support import otlp
from tests.support.cli import cli
from tests.support.in_process import InProcess


def processor_of(world):
    """On the agent's store."""
    processor = InProcess(world.store)
    processor.now = world.clock()
    return processor


def as_otlp(world):
    """The agent's spans."""
    return [
        otlp.span(
            dict(span.attributes),
            span.start_time / 1e9 - otlp.LAST_YEAR,
            span.end_time / 1e9 - otlp.LAST_YEAR,
            trace=span.context.trace_id,
        )
        for span in world.spans()
    ]


def search(processor, **query):
    return OperationQueries(processor.deps).search(OperationsQuery(**query))


def ids(listing):
    return [view.record.subject.id for view in listing.operations]


def listed(url, *options):
    finished = cli("ops", "list", "--json", "--store", url, *options)
    assert finished.code in (0, 1), finished.err
    return [operation["operation_id"] for operation in finished.objects]
