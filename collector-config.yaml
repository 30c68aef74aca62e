# A complete OpenTelemetry Collector in front of `otel-effects serve`. See docs/collector.md.
#
#   otelcol-contrib --config collector-config.yaml
#
#   otlp --+-- traces            tail sampling        --> your backend
#          +-- traces/verdicts   verdict spans only   --> your backend
#          +-- traces/effects    evidence, stripped   --> disk queue --> otel-effects serve

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:COLLECTOR_HTTP:-127.0.0.1:4318}

processors:
  # Made from the table of producers: see docs/producers.md.
  # Each condition says what to drop. Verdict spans come from the processor and must not go back.
  filter/effects:
    error_mode: ignore
    trace_conditions:
      - span.attributes["effect.kind"] == "verdict"
      - >-
        span.attributes["effect.kind"] == nil
        and span.attributes["effect.operation.id"] == nil
        and span.attributes["openinference.span.kind"] != "TOOL"
        and span.attributes["traceloop.span.kind"] != "tool"
        and span.attributes["mcp.method.name"] != "tools/call"
        and span.attributes["ai.operationId"] != "ai.toolCall"
        and span.attributes["logfire.msg_template"] != "Function: {name}"
        and span.attributes["rpc.method"] != "tools/call"
        and span.attributes["spring.ai.kind"] != "tool_call"
        and span.attributes["gen_ai.operation.name"] != "execute_tool"
        and span.attributes["langfuse.observation.type"] != "tool"
      - >-
        spanevent.name != "exception"
        and (spanevent.name != "gen_ai.tool.message"
        or "${env:OTEL_EFFECTS_SEND_ARGUMENTS:-false}" != "true"
        or span.attributes["effect.operation.id"] != nil)

  # This pipeline bypasses your redaction, so it names what may pass and not what may not.
  transform/effects:
    error_mode: ignore
    trace_statements:
      - statements:
          - keep_keys(resource.attributes, ["service.name"])
      - statements:
          - keep_keys(scope.attributes, [])
      - statements:
          - keep_keys(spanevent.attributes, ["exception.type"]) where spanevent.name == "exception"
          - >-
            keep_keys(spanevent.attributes, ["content"])
            where spanevent.name == "gen_ai.tool.message"
      - statements:
          - set(span.status.message, "")
          - set(span.trace_state, "")
          - set(span.links, nil)
          # Where private text shows a fact that is needed, a flag is sent in its place.
          - >-
            set(span.attributes["effect.seen.no_result"], true)
            where IsMatch(span.attributes["output"], "^null$")
            and IsMatch(span.attributes["input"], "^[{]")
          - >-
            set(span.attributes["effect.seen.capturing"], true)
            where IsMatch(span.attributes["gcp.vertex.agent.tool_response"], "^[{]\"")
          - >-
            set(span.attributes["effect.seen.paused"], true)
            where IsMatch(span.attributes["gcp.vertex.agent.tool_response"], "^[{]\"error\": ?\"This tool call (requires confirmation|is rejected)")
          - >-
            set(span.attributes["effect.seen.paused"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.result"], "^[{]\"error\": ?\"This tool call (requires confirmation|is rejected)")
          - >-
            set(span.attributes["effect.seen.invalid"], true)
            where IsMatch(span.attributes["gcp.vertex.agent.tool_response"], "^[{]\"error\": ?\"Invoking .[^ ]+ failed as the following mandatory input")
          - >-
            set(span.attributes["effect.seen.invalid"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.result"], "^[{]\"error\": ?\"Invoking .[^ ]+ failed as the following mandatory input")
          - >-
            set(span.attributes["effect.seen.output_function"], true)
            where IsMatch(span.attributes["logfire.msg"], "^running output function")
          - >-
            set(span.attributes["effect.seen.paused"], true)
            where IsMatch(span.attributes["langfuse.observation.status_message"], "^.Interrupt[(]")
          - "keep_matching_keys(span.attributes, \"^(effect[.].+|ai[.]operationId\
            |ai[.]toolCall[.]args|ai[.]toolCall[.]id|ai[.]toolCall[.]input|ai[.]toolCall[.]name\
            |error[.]type|fastmcp[.]component[.]type|fastmcp[.]provider[.]type\
            |gcp[.]vertex[.]agent[.]tool_call_args|gen_ai[.]conversation[.]id\
            |gen_ai[.]event[.]end_time|gen_ai[.]operation[.]name|gen_ai[.]prompt\
            |gen_ai[.]provider[.]name|gen_ai[.]system|gen_ai[.]tool[.]call[.]arguments\
            |gen_ai[.]tool[.]call[.]id|gen_ai[.]tool[.]name|gen_ai[.]tool[.]status\
            |http[.]response[.]status_code|http[.]status_code|input|input[.]value\
            |langfuse[.]observation[.]input|langfuse[.]observation[.]level\
            |langfuse[.]observation[.]type|langsmith[.]metadata[.]ls_run_status\
            |langsmith[.]span[.]kind|logfire[.]level_num|logfire[.]msg|logfire[.]msg_template\
            |logfire[.]span_type|mastra[.]span[.]type|mcp[.]method[.]name|metadata|name\
            |openinference[.]span[.]kind|pydantic_ai[.]tool[.]deferral[.]name\
            |pydantic_ai[.]tool[.]failure_stage|request|rpc[.]method|spring[.]ai[.]kind\
            |spring[.]ai[.]tool[.]call[.]arguments|spring[.]ai[.]tool[.]call[.]id\
            |spring[.]ai[.]tool[.]definition[.]name|tool[.]id|tool[.]name|tool[.]parameters\
            |tool[.]status|tool_arguments|traceloop[.]association[.]properties[.]lc_tool_call_id\
            |traceloop[.]entity[.]input|traceloop[.]entity[.]name|traceloop[.]span[.]kind)$\")"
          # Other producers may keep private text under these names.
          - "delete_matching_keys(span.attributes, \"^(input|logfire[.]level_num|logfire[.]msg\
            |logfire[.]msg_template|name)$\")\
            \ where span.attributes[\"logfire.msg_template\"] != \"Function: {name}\""
          - >-
            replace_pattern(span.attributes["logfire.msg"], "(?s) failed: .*", "")
          - >-
            delete_key(span.attributes, "logfire.msg")
            where not IsMatch(span.attributes["name"], "^.Scrubbed")
          - "delete_matching_keys(span.attributes, \"^(request|rpc[.]method)$\")\
            \ where span.attributes[\"rpc.method\"] != \"tools/call\""
          # Arguments pass only if you opt in, and never on our spans, which have a hash.
          - "delete_matching_keys(span.attributes, \"^(ai[.]toolCall[.]args|ai[.]toolCall[.]input\
            |gcp[.]vertex[.]agent[.]tool_call_args|gen_ai[.]prompt\
            |gen_ai[.]tool[.]call[.]arguments|input|input[.]value|langfuse[.]observation[.]input\
            |metadata|request|spring[.]ai[.]tool[.]call[.]arguments|tool[.]parameters\
            |tool_arguments|traceloop[.]entity[.]input)$\")\
            \ where \"${env:OTEL_EFFECTS_SEND_ARGUMENTS:-false}\" != \"true\"\
            \ or span.attributes[\"effect.operation.id\"] != nil"
  # End of the made part.

  # Stands for the sampling that you have. No verdict depends on it.
  tail_sampling:
    decision_wait: ${env:COLLECTOR_DECISION_WAIT:-10s}
    policies:
      - name: a-share-of-all-traces
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:COLLECTOR_SAMPLE_PERCENT:-10}

  # Verdict spans take their own way to the backend, so that each gets there once.
  filter/without_verdicts:
    error_mode: ignore
    trace_conditions:
      - span.attributes["effect.kind"] == "verdict"
  filter/only_verdicts:
    error_mode: ignore
    trace_conditions:
      - span.attributes["effect.kind"] != "verdict"

exporters:
  otlp_http/effects:
    endpoint: ${env:OTEL_EFFECTS_ENDPOINT:-http://127.0.0.1:14318}
    headers:
      authorization: Bearer ${env:OTEL_EFFECTS_SEND_TOKEN:-}
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0 # Never give up. The default drops a batch after five minutes.
    sending_queue:
      storage: file_storage/effects
      sizer: bytes
      queue_size: 1073741824 # 1 GiB
      batch:
        min_size: 262144
        max_size: 4194304 # Well under the processor's limit on a request.

  # Your backend. Until COLLECTOR_EXPORTER names the second, its data is only counted in the log.
  debug:
  otlp_http/backend:
    endpoint: ${env:COLLECTOR_BACKEND:-http://127.0.0.1:24318}

extensions:
  file_storage/effects:
    directory: ${env:OTEL_EFFECTS_QUEUE:-otel-effects-queue}
    create_directory: true
    fsync: true

service:
  extensions: [file_storage/effects]
  pipelines:
    traces/effects:
      receivers: [otlp]
      processors: [filter/effects, transform/effects]
      exporters: [otlp_http/effects]
    traces/verdicts:
      receivers: [otlp]
      processors: [filter/only_verdicts]
      exporters: ["${env:COLLECTOR_EXPORTER:-debug}"]
    traces:
      receivers: [otlp]
      processors: [filter/without_verdicts, tail_sampling]
      exporters: ["${env:COLLECTOR_EXPORTER:-debug}"]
    metrics:
      receivers: [otlp]
      exporters: ["${env:COLLECTOR_EXPORTER:-debug}"]
    logs:
      receivers: [otlp]
      exporters: ["${env:COLLECTOR_EXPORTER:-debug}"]
