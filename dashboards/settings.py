"""All that a site may want to change. Run `python -m dashboards` afterwards."""

# Selects the processors' `up` series. Other metrics are told by their names.
PROCESSOR_JOB = 'job="otel-effects"'
# Further matchers for the alerts about agents, such as 'service!~"staging-.*"'.
ALERT_ON: tuple[str, ...] = ()

# As the person on call reaches them. In alerts, the processor's `--page-url` replaces the first.
PAGE_URL = "http://127.0.0.1:14318"
RUNBOOK_URL = "docs/runbook.md"

# `effect_operations` has no grace period, and evidence that is out of order can show a wrong
# verdict until the rest comes. This outlasts a Collector's retries, which are up to 30s apart.
VERDICT_HOLD = "2m"
OUTAGE_HOLD = "2m"
TREND_HOLD = "10m"
# How long an alert about an operation keeps firing while the store cannot be read.
REMEMBER = "1h"
# How long links keep the `--page-url` of a processor that cannot be scraped.
REMEMBER_PAGE = "1d"

WINDOW_MINUTES = 15
BUSY_CALLS = 10
FAILED_PROBES = 5
FAILED_PROBE_SHARE = 0.5
REFUSED_REQUEST_SHARE = 0.05
LAG_SECONDS = 60
