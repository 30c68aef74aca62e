// Captures a blind retry as the Vercel AI SDK 6 traces it: `node vercel.mjs > vercel.jsonl`.
// It needs the packages that it imports. The model is scripted, and nothing leaves the process.
import { context } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { JsonTraceSerializer } from "@opentelemetry/otlp-transformer";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { generateText, stepCountIs, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { z } from "zod";

context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
const exporter = new InMemorySpanExporter();
const provider = new BasicTracerProvider({
  resource: resourceFromAttributes({ "service.name": "post-room" }),
  spanProcessors: [new SimpleSpanProcessor(exporter)],
});

const texts = ["Your parcel left.", "The parcel is on its way."];
let turn = 0;
const model = new MockLanguageModelV3({
  doGenerate: async () => {
    const input = JSON.stringify({ to: "kim@example.com", text: texts[turn++] });
    return {
      content: [{ type: "tool-call", toolCallId: `c${turn}`, toolName: "send_mail", input }],
      finishReason: { unified: "tool-calls" },
      usage: { inputTokens: {}, outputTokens: {} },
      warnings: [],
    };
  },
});
const send_mail = tool({
  inputSchema: z.object({ to: z.string(), text: z.string() }),
  execute: async () => {
    await new Promise((resolve) => setTimeout(resolve, 5));
    if (turn === 1) throw new DOMException("timed out", "TimeoutError");
    return "sent";
  },
});

await generateText({
  model,
  prompt: "Go.",
  tools: { send_mail },
  stopWhen: stepCountIs(2),
  experimental_telemetry: { isEnabled: true, tracer: provider.getTracer("ai") },
});
await provider.forceFlush();
const text = new TextDecoder().decode(JsonTraceSerializer.serializeRequest(exporter.getFinishedSpans()));
// A stack trace holds paths of the machine.
const tidy = (key, value) => (key === "attributes" ? value.filter((a) => a.key !== "exception.stacktrace") : value);
console.log(JSON.stringify(JSON.parse(text, tidy)));
