"""tenacity: bounded, backing off, on transient errors only, and with the order as its key."""

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from benchmarks.campaign.client import Transient
from benchmarks.campaign.faults import BACKOFF, TRIES

retried = retry(
    retry=retry_if_exception_type(Transient),
    stop=stop_after_attempt(TRIES),
    wait=wait_exponential(multiplier=BACKOFF),
    reraise=True,
)


def prepare(client, folder):
    return retried(lambda task: client.send(task.order, task.text, key=task.order))
