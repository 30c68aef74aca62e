# Written by `python -m dashboards`. Thresholds are in dashboards/settings.py.
groups:
  - name: otel-effects-agents
    rules:
      - alert: EffectDuplicated
        expr: (sum by (job, service, tool) (max by (job, service, tool, class, verdict, state)
          (effect_operations{source="processor", class=~"keyed|one_shot|upsert",
          state="needs_human", verdict="duplicate_effect"})) or sum by (job, service, tool) (max by
          (job, service, tool, class, verdict, state)
          (last_over_time(effect_operations{source="processor", class=~"keyed|one_shot|upsert",
          state="needs_human", verdict="duplicate_effect"}[1h])))) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A write took effect more than once.
          description: 'Operations of {{ $labels.tool }} in {{ $labels.service }} that need a person for
            this: {{ $value }}.'
          runbook_url: docs/runbook.md#effectduplicated
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human&verdict=duplicate_effect{{ if not (match "^(_other|.{128})$" $labels.service)
            }}&service={{ $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool)
            }}&tool={{ $labels.tool | urlquery }}{{ end }}'
      - alert: EffectFalseSuccess
        expr: (sum by (job, service, tool) (max by (job, service, tool, class, verdict, state)
          (effect_operations{source="processor", class=~"keyed|one_shot|upsert",
          state="needs_human", verdict="false_success"})) or sum by (job, service, tool) (max by
          (job, service, tool, class, verdict, state)
          (last_over_time(effect_operations{source="processor", class=~"keyed|one_shot|upsert",
          state="needs_human", verdict="false_success"}[1h])))) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A write was acknowledged, and its effect is not there.
          description: 'Operations of {{ $labels.tool }} in {{ $labels.service }} that need a person for
            this: {{ $value }}.'
          runbook_url: docs/runbook.md#effectfalsesuccess
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human&verdict=false_success{{ if not (match "^(_other|.{128})$" $labels.service)
            }}&service={{ $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool)
            }}&tool={{ $labels.tool | urlquery }}{{ end }}'
      - alert: EffectUnsafeRetry
        expr: (sum by (job, service, tool) (max by (job, service, tool, class, verdict, state)
          (effect_operations{source="processor", class=~"keyed|one_shot|upsert",
          state="needs_human", verdict="unsafe_retry"})) or sum by (job, service, tool) (max by
          (job, service, tool, class, verdict, state)
          (last_over_time(effect_operations{source="processor", class=~"keyed|one_shot|upsert",
          state="needs_human", verdict="unsafe_retry"}[1h])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A write was repeated in a way that could apply it twice.
          description: 'Operations of {{ $labels.tool }} in {{ $labels.service }} that need a person for
            this: {{ $value }}.'
          runbook_url: docs/runbook.md#effectunsaferetry
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human&verdict=unsafe_retry{{ if not (match "^(_other|.{128})$" $labels.service)
            }}&service={{ $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool)
            }}&tool={{ $labels.tool | urlquery }}{{ end }}'
      - alert: EffectUnresolved
        expr: (sum by (job, service, tool) (max by (job, service, tool, class, verdict, state)
          (effect_operations{source="processor", class=~"keyed|one_shot|upsert",
          state="needs_human", verdict=~"indeterminate|verified_applied|verified_not_applied"})) or
          sum by (job, service, tool) (max by (job, service, tool, class, verdict, state)
          (last_over_time(effect_operations{source="processor", class=~"keyed|one_shot|upsert",
          state="needs_human",
          verdict=~"indeterminate|verified_applied|verified_not_applied"}[1h])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A write is past its deadline or out of attempts.
          description: 'Operations of {{ $labels.tool }} in {{ $labels.service }} that need a person for
            this: {{ $value }}.'
          runbook_url: docs/runbook.md#effectunresolved
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human{{ if not (match "^(_other|.{128})$" $labels.service) }}&service={{ $labels.service
            | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool) }}&tool={{ $labels.tool
            | urlquery }}{{ end }}'
      - alert: EffectBusyWithoutProgress
        expr: sum by (job, service, tool) (max by (job, service, tool, class, transport)
          (last_over_time(effect_tool_calls_total{source="processor",
          class=~"keyed|one_shot|upsert", transport=~"blocked|error|no_response|not_sent|ok"}[15m]))
          - min by (job, service, tool, class, transport)
          (min_over_time(effect_tool_calls_total{source="processor", class=~"keyed|one_shot|upsert",
          transport=~"blocked|error|no_response|not_sent|ok"}[15m])) * (sum by (job, service, tool,
          class, transport) (count_over_time(effect_tool_calls_total{source="processor",
          class=~"keyed|one_shot|upsert", transport=~"blocked|error|no_response|not_sent|ok"}[15m]))
          >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) >= 10 unless sum by (job, service, tool)
          (max by (job, service, tool, class, verdict)
          (last_over_time(effect_verdicts_total{source="processor", class=~"keyed|one_shot|upsert",
          verdict="verified_applied"}[15m])) - min by (job, service, tool, class, verdict)
          (min_over_time(effect_verdicts_total{source="processor", class=~"keyed|one_shot|upsert",
          verdict="verified_applied"}[15m])) * (sum by (job, service, tool, class, verdict)
          (count_over_time(effect_verdicts_total{source="processor", class=~"keyed|one_shot|upsert",
          verdict="verified_applied"}[15m])) >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) > 0 unless (sum by (job, service, tool)
          (max by (job, service, tool, class, transport)
          (last_over_time(effect_tool_calls_total{source="processor",
          class=~"keyed|one_shot|upsert", transport="ok"}[15m])) - min by (job, service, tool,
          class, transport) (min_over_time(effect_tool_calls_total{source="processor",
          class=~"keyed|one_shot|upsert", transport="ok"}[15m])) * (sum by (job, service, tool,
          class, transport) (count_over_time(effect_tool_calls_total{source="processor",
          class=~"keyed|one_shot|upsert", transport="ok"}[15m])) >= bool on (job) group_left () sum
          by (job) (sum_over_time(effect_processor_store_up[15m])))) > 0 and sum by (job, service,
          tool) (max by (job, service, tool, class, verdict, state)
          (effect_operations{source="processor", class=~"keyed|one_shot|upsert",
          state=~"unverified|waiting"})) > 0)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: An agent keeps calling a tool, and no effect is verified.
          description: '{{ $labels.tool }} in {{ $labels.service }} had {{ $value }} calls in the last
            15 minutes, and none was verified.'
          runbook_url: docs/runbook.md#effectbusywithoutprogress
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state={{ if not (match "^(_other|.{128})$" $labels.service) }}&service={{ $labels.service
            | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool) }}&tool={{ $labels.tool
            | urlquery }}{{ end }}'
      - alert: EffectProbesFailing
        expr: (sum by (job, service, tool, authority) (max by (job, service, tool, authority,
          result) (last_over_time(effect_probes_total{source="processor", result="failed"}[15m])) -
          min by (job, service, tool, authority, result)
          (min_over_time(effect_probes_total{source="processor", result="failed"}[15m])) * (sum by
          (job, service, tool, authority, result)
          (count_over_time(effect_probes_total{source="processor", result="failed"}[15m])) >= bool
          on (job) group_left () sum by (job) (sum_over_time(effect_processor_store_up[15m])))) >=
          5) / sum by (job, service, tool, authority) (max by (job, service, tool, authority,
          result) (last_over_time(effect_probes_total{source="processor"}[15m])) - min by (job,
          service, tool, authority, result)
          (min_over_time(effect_probes_total{source="processor"}[15m])) * (sum by (job, service,
          tool, authority, result) (count_over_time(effect_probes_total{source="processor"}[15m]))
          >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) > 0.5 and on (job, service, tool)
          effect_operations{source="processor", class=~"keyed|one_shot|upsert"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A tool's probe fails, so its writes cannot be verified.
          description: '{{ $value | humanizePercentage }} of the probes of {{ $labels.tool }} in {{ $labels.service
            }} failed in the last 15 minutes.'
          runbook_url: docs/runbook.md#effectprobesfailing
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=waiting{{ if not (match "^(_other|.{128})$" $labels.service) }}&service={{ $labels.service
            | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool) }}&tool={{ $labels.tool
            | urlquery }}{{ end }}'
  - name: otel-effects-patterns
    rules:
      - alert: EffectReach
        expr: sum by (job, service, tool) (max by (job, service, tool, class, pattern, declared)
          (last_over_time(effect_findings_total{source="processor", declared="true",
          pattern="reach"}[15m])) - min by (job, service, tool, class, pattern, declared)
          (min_over_time(effect_findings_total{source="processor", declared="true",
          pattern="reach"}[15m])) * (sum by (job, service, tool, class, pattern, declared)
          (count_over_time(effect_findings_total{source="processor", declared="true",
          pattern="reach"}[15m])) >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: An agent called something that it may not call.
          description: 'New findings on {{ $labels.tool }} in {{ $labels.service }} in the last 15 minutes:
            {{ $value }}.'
          runbook_url: docs/runbook.md#effectreach
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/findings?finding=reach{{ if not (match "^(_other|.{128})$" $labels.service) }}&service={{
            $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool) }}&tool={{
            $labels.tool | urlquery }}{{ end }}'
      - alert: EffectRetryStorm
        expr: sum by (job, service, tool) (max by (job, service, tool, class, pattern, declared)
          (last_over_time(effect_findings_total{source="processor", declared="true",
          pattern="retry_storm"}[15m])) - min by (job, service, tool, class, pattern, declared)
          (min_over_time(effect_findings_total{source="processor", declared="true",
          pattern="retry_storm"}[15m])) * (sum by (job, service, tool, class, pattern, declared)
          (count_over_time(effect_findings_total{source="processor", declared="true",
          pattern="retry_storm"}[15m])) >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: An agent keeps repeating calls that fail or are refused.
          description: 'New findings on {{ $labels.tool }} in {{ $labels.service }} in the last 15 minutes:
            {{ $value }}.'
          runbook_url: docs/runbook.md#effectretrystorm
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/findings?finding=retry_storm{{ if not (match "^(_other|.{128})$" $labels.service) }}&service={{
            $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool) }}&tool={{
            $labels.tool | urlquery }}{{ end }}'
      - alert: EffectLoop
        expr: sum by (job, service, tool) (max by (job, service, tool, class, pattern, declared)
          (last_over_time(effect_findings_total{source="processor", declared="true",
          pattern="loop"}[15m])) - min by (job, service, tool, class, pattern, declared)
          (min_over_time(effect_findings_total{source="processor", declared="true",
          pattern="loop"}[15m])) * (sum by (job, service, tool, class, pattern, declared)
          (count_over_time(effect_findings_total{source="processor", declared="true",
          pattern="loop"}[15m])) >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: An agent keeps repeating one call that succeeds.
          description: 'New findings on {{ $labels.tool }} in {{ $labels.service }} in the last 15 minutes:
            {{ $value }}.'
          runbook_url: docs/runbook.md#effectloop
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/findings?finding=loop{{ if not (match "^(_other|.{128})$" $labels.service) }}&service={{
            $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool) }}&tool={{
            $labels.tool | urlquery }}{{ end }}'
      - alert: EffectEnumeration
        expr: sum by (job, service, tool) (max by (job, service, tool, class, pattern, declared)
          (last_over_time(effect_findings_total{source="processor", declared="true",
          pattern="enumeration"}[15m])) - min by (job, service, tool, class, pattern, declared)
          (min_over_time(effect_findings_total{source="processor", declared="true",
          pattern="enumeration"}[15m])) * (sum by (job, service, tool, class, pattern, declared)
          (count_over_time(effect_findings_total{source="processor", declared="true",
          pattern="enumeration"}[15m])) >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: An agent is walking through a list, or over many ids.
          description: 'New findings on {{ $labels.tool }} in {{ $labels.service }} in the last 15 minutes:
            {{ $value }}.'
          runbook_url: docs/runbook.md#effectenumeration
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/findings?finding=enumeration{{ if not (match "^(_other|.{128})$" $labels.service) }}&service={{
            $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool) }}&tool={{
            $labels.tool | urlquery }}{{ end }}'
      - alert: EffectWriteWhileUnresolved
        expr: sum by (job, service, tool) (max by (job, service, tool, class, pattern, declared)
          (last_over_time(effect_findings_total{source="processor", declared="true",
          pattern="write_while_unresolved"}[15m])) - min by (job, service, tool, class, pattern,
          declared) (min_over_time(effect_findings_total{source="processor", declared="true",
          pattern="write_while_unresolved"}[15m])) * (sum by (job, service, tool, class, pattern,
          declared) (count_over_time(effect_findings_total{source="processor", declared="true",
          pattern="write_while_unresolved"}[15m])) >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A new write followed one whose outcome was unknown.
          description: 'New findings on {{ $labels.tool }} in {{ $labels.service }} in the last 15 minutes:
            {{ $value }}.'
          runbook_url: docs/runbook.md#effectwritewhileunresolved
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/findings?finding=write_while_unresolved{{ if not (match "^(_other|.{128})$" $labels.service)
            }}&service={{ $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool)
            }}&tool={{ $labels.tool | urlquery }}{{ end }}'
      - alert: EffectHiddenRetry
        expr: sum by (job, service, tool) (max by (job, service, tool, class, pattern, declared)
          (last_over_time(effect_findings_total{source="processor", declared="true",
          pattern="hidden_retry"}[15m])) - min by (job, service, tool, class, pattern, declared)
          (min_over_time(effect_findings_total{source="processor", declared="true",
          pattern="hidden_retry"}[15m])) * (sum by (job, service, tool, class, pattern, declared)
          (count_over_time(effect_findings_total{source="processor", declared="true",
          pattern="hidden_retry"}[15m])) >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A tool's HTTP client repeats writes below the guard.
          description: 'New findings on {{ $labels.tool }} in {{ $labels.service }} in the last 15 minutes:
            {{ $value }}.'
          runbook_url: docs/runbook.md#effecthiddenretry
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/findings?finding=hidden_retry{{ if not (match "^(_other|.{128})$" $labels.service) }}&service={{
            $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool) }}&tool={{
            $labels.tool | urlquery }}{{ end }}'
      - alert: EffectSuspectProbe
        expr: sum by (job, service, tool) (max by (job, service, tool, class, pattern, declared)
          (last_over_time(effect_findings_total{source="processor", declared="true",
          pattern="suspect_probe"}[15m])) - min by (job, service, tool, class, pattern, declared)
          (min_over_time(effect_findings_total{source="processor", declared="true",
          pattern="suspect_probe"}[15m])) * (sum by (job, service, tool, class, pattern, declared)
          (count_over_time(effect_findings_total{source="processor", declared="true",
          pattern="suspect_probe"}[15m])) >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A tool's probe has been contradicted, and allows no retry.
          description: 'New findings on {{ $labels.tool }} in {{ $labels.service }} in the last 15 minutes:
            {{ $value }}.'
          runbook_url: docs/runbook.md#effectsuspectprobe
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/findings?finding=suspect_probe{{ if not (match "^(_other|.{128})$" $labels.service) }}&service={{
            $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool) }}&tool={{
            $labels.tool | urlquery }}{{ end }}'
      - alert: EffectSharedRef
        expr: sum by (job, service, tool) (max by (job, service, tool, class, pattern, declared)
          (last_over_time(effect_findings_total{source="processor", declared="true",
          pattern="shared_ref"}[15m])) - min by (job, service, tool, class, pattern, declared)
          (min_over_time(effect_findings_total{source="processor", declared="true",
          pattern="shared_ref"}[15m])) * (sum by (job, service, tool, class, pattern, declared)
          (count_over_time(effect_findings_total{source="processor", declared="true",
          pattern="shared_ref"}[15m])) >= bool on (job) group_left () sum by (job)
          (sum_over_time(effect_processor_store_up[15m])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A tool's probe gave one ref to two identities.
          description: 'New findings on {{ $labels.tool }} in {{ $labels.service }} in the last 15 minutes:
            {{ $value }}.'
          runbook_url: docs/runbook.md#effectsharedref
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/findings?finding=shared_ref{{ if not (match "^(_other|.{128})$" $labels.service) }}&service={{
            $labels.service | urlquery }}{{ end }}{{ if not (match "^(_other|.{128})$" $labels.tool) }}&tool={{
            $labels.tool | urlquery }}{{ end }}'
  - name: otel-effects-processor
    rules:
      - alert: EffectProcessorDown
        expr: max by (job) (up{job="otel-effects"}) == 0 or absent(up{job="otel-effects"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No processor answers, so new harm goes unseen.
          description: Prometheus can scrape no replica of {{ $labels.job }}.
          runbook_url: docs/runbook.md#effectprocessordown
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human'
      - alert: EffectStoreDown
        expr: max by (job) (effect_processor_store_up) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The processor cannot read its store, so new harm goes unseen.
          description: No replica of {{ $labels.job }} can read the store.
          runbook_url: docs/runbook.md#effectstoredown
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human'
      - alert: EffectProcessorRejecting
        expr: sum by (job, result) (rate(effect_processor_requests_total{result!="ok"}[5m])) / on
          (job) group_left () sum by (job) (rate(effect_processor_requests_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The processor turns down export requests.
          description: '{{ $value | humanizePercentage }} of the requests to {{ $labels.job }} end as
            {{ $labels.result }}.'
          runbook_url: docs/runbook.md#effectprocessorrejecting
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human'
      - alert: EffectEvidenceDropped
        expr: sum by (job, cause) (max by (job, cause, attribute)
          (last_over_time(effect_evidence_dropped_total{source="processor"}[15m])) - min by (job,
          cause, attribute) (min_over_time(effect_evidence_dropped_total{source="processor"}[15m]))
          * (sum by (job, cause, attribute)
          (count_over_time(effect_evidence_dropped_total{source="processor"}[15m])) >= bool on (job)
          group_left () sum by (job) (sum_over_time(effect_processor_store_up[15m])))) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Spans were dropped, so some verdicts lack evidence.
          description: 'Spans dropped as {{ $labels.cause }} in the last 15 minutes: {{ $value }}.'
          runbook_url: docs/runbook.md#effectevidencedropped
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human'
      - alert: EffectProcessorBehind
        expr: max by (job) (effect_processor_lag_seconds) > 60
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The processor is late with deadlines and verdicts.
          description: '{{ $labels.job }} is {{ $value | humanizeDuration }} behind.'
          runbook_url: docs/runbook.md#effectprocessorbehind
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=waiting'
      - alert: EffectForwardingFailing
        expr: sum by (job) (rate(effect_processor_forwarded_spans_total{result="failed"}[5m])) > 0
          unless sum by (job) (rate(effect_processor_forwarded_spans_total{result="sent"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Verdict spans do not reach the tracing backend.
          description: '{{ $labels.job }} tries to forward verdict spans, and none is accepted.'
          runbook_url: docs/runbook.md#effectforwardingfailing
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human'
      - alert: EffectVerdictSpansDropped
        expr: sum by (job) (rate(effect_processor_dropped_verdict_spans_total[15m])) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Verdict spans were dropped, so the tracing backend lacks them.
          description: '{{ $labels.job }} dropped verdict spans in the last 15 minutes.'
          runbook_url: docs/runbook.md#effectverdictspansdropped
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human'
      - alert: EffectNotificationsFailing
        expr: max by (job, route) (effect_processor_undelivered_notices) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Operations need a person, and the webhook that would say so is failing.
          description: 'Operations that wait for the route {{ $labels.route }}: {{ $value }}.'
          runbook_url: docs/runbook.md#effectnotificationsfailing
          page_url: '{{ with printf "effect_processor_page_info{job=%[1]q} or on () last_over_time(effect_processor_page_info{job=%[1]q}[1d])"
            $labels.job | query }}{{ . | first | label "url" }}{{ else }}http://127.0.0.1:14318{{ end
            }}/?state=needs_human'
