"""DBOS: a workflow whose id is the order, with one retried step that sends the id as its key."""

from dbos import DBOS, SetWorkflowID

from benchmarks.campaign.client import Transient
from benchmarks.campaign.faults import BACKOFF, TRIES


def prepare(client, folder):
    # With no Conductor key and no OTLP, it connects to nothing but its database.
    DBOS(
        config={
            "name": "campaign",
            "system_database_url": f"sqlite:///{folder}/dbos.sqlite",
            "application_version": "1",
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )

    @DBOS.step(
        retries_allowed=True,
        max_attempts=TRIES,
        interval_seconds=BACKOFF,
        should_retry=lambda error: isinstance(error, Transient),
    )
    def send(order, text):
        return client.send(order, text, key=DBOS.workflow_id)

    @DBOS.workflow()
    def fulfil(order, text):
        return send(order, text)

    DBOS.launch()  # Resumes the workflows of a killed worker.

    def perform(task):
        with SetWorkflowID(task.order):
            return fulfil(task.order, task.text)

    return perform
