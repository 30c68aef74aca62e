"""Ready contracts, with probes, for common providers.

The names below are the public interface. Every submodule is private, and none imports an SDK.
"""

from otel_effects.providers.email import EmailContract
from otel_effects.providers.github import GitHubContract
from otel_effects.providers.http import HttpContract
from otel_effects.providers.slack import SlackContract
from otel_effects.providers.sql import SqlContract
from otel_effects.providers.sqs import SqsContract
from otel_effects.providers.stripe import StripeContract

__all__ = [
    "EmailContract",
    "GitHubContract",
    "HttpContract",
    "SlackContract",
    "SqlContract",
    "SqsContract",
    "StripeContract",
]
