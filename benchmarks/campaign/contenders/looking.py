"""tenacity, and before each try the lookup that our probe uses: what a careful author writes."""

from benchmarks.campaign.client import Transient
from benchmarks.campaign.contenders.retrying import retried


def prepare(client, folder):
    @retried
    def perform(task):
        try:
            if client.find(task.order):
                return
        except Transient:
            if not client.keys:  # With a key, sending blind is safe.
                raise
        client.send(task.order, task.text, key=task.order)

    return perform
