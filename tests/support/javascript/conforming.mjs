// node conforming.mjs stdio|PORT
//
// A server with the tools, resources and prompts that the conformance suite's scenarios ask for.
import { setTimeout as pause } from "node:timers/promises";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const BYTES = btoa("no scenario decodes these");
const text = (text) => ({ type: "text", text });
const image = { type: "image", mimeType: "image/png", data: BYTES };
const note = (uri) => ({ uri, mimeType: "text/plain", text: `This is ${uri}.` });
const embedded = (uri) => ({ type: "resource", resource: note(uri) });
const titled = (...values) => values.map((value) => ({ const: value, title: value.toUpperCase() }));
const OPTIONS = { type: "string", enum: ["option1", "option2"] };

async function elicit(call, properties) {
  const params = { message: "Fill this in.", requestedSchema: { type: "object", properties } };
  const request = { method: "elicitation/create", params };
  return [text(JSON.stringify(await call.sendRequest(request, types.ElicitResultSchema)))];
}

async function notifyThrice(call, method, paramsOf) {
  for (const step of [0, 50, 100]) {
    await call.sendNotification({ method, params: paramsOf(step) });
    await pause(50); // The scenarios ask for this pause.
  }
  return [text("done")];
}

const TOOLS = {
  test_simple_text: () => [text("plain")],
  test_image_content: () => [image],
  test_audio_content: () => [{ type: "audio", mimeType: "audio/wav", data: BYTES }],
  test_embedded_resource: () => [embedded("test://embedded")],
  test_multiple_content_types: () => [text("mixed"), image, embedded("test://mixed")],
  test_error_handling: () => [text("failed on purpose")],
  json_schema_2020_12_tool: () => [text("done")],
  test_tool_with_logging: (call) =>
    notifyThrice(call, "notifications/message", (data) => ({ level: "info", data })),
  test_tool_with_progress: (call) =>
    notifyThrice(call, "notifications/progress", (progress) => ({
      progressToken: call._meta.progressToken,
      progress,
      total: 100,
    })),
  async test_sampling(call, { prompt }) {
    const params = { messages: [{ role: "user", content: text(prompt) }], maxTokens: 100 };
    const request = { method: "sampling/createMessage", params };
    return [(await call.sendRequest(request, types.CreateMessageResultSchema)).content];
  },
  test_elicitation: (call) =>
    elicit(call, { username: { type: "string" }, email: { type: "string" } }),
  test_elicitation_sep1034_defaults: (call) =>
    elicit(call, {
      name: { type: "string", default: "John Doe" },
      age: { type: "integer", default: 30 },
      score: { type: "number", default: 95.5 },
      status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
      verified: { type: "boolean", default: true },
    }),
  test_elicitation_sep1330_enums: (call) =>
    elicit(call, {
      untitledSingle: OPTIONS,
      titledSingle: { type: "string", oneOf: titled("value1", "value2") },
      legacyEnum: { type: "string", enum: ["opt1", "opt2"], enumNames: ["One", "Two"] },
      untitledMulti: { type: "array", items: OPTIONS },
      titledMulti: { type: "array", items: { anyOf: titled("value1", "value2") } },
    }),
  async test_reconnection(call) {
    call.closeSSEStream?.();
    await pause(100);
    return [text("resumed")];
  },
};
const SCHEMAS = {
  json_schema_2020_12_tool: {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    $defs: { address: { type: "object", properties: { city: { type: "string" } } } },
    properties: { name: { type: "string" }, address: { $ref: "#/$defs/address" } },
    additionalProperties: false,
  },
};
const PROMPTS = {
  test_simple_prompt: () => text("plain"),
  test_prompt_with_arguments: ({ arg1, arg2 }) => text(`${arg1} and ${arg2}`),
  test_prompt_with_embedded_resource: ({ resourceUri }) => embedded(resourceUri),
  test_prompt_with_image: () => image,
};
const BINARY = "test://static-binary";
const described = (name) => ({ name, description: `The suite's ${name}.` });

const HANDLERS = {
  ListTools: () => ({
    tools: Object.keys(TOOLS).map((name) => ({
      ...described(name),
      inputSchema: { type: "object", ...SCHEMAS[name] },
    })),
  }),
  CallTool: async ({ name, arguments: given }, call) => ({
    content: await TOOLS[name](call, given),
    isError: name === "test_error_handling",
  }),
  ListPrompts: () => ({ prompts: Object.keys(PROMPTS).map(described) }),
  GetPrompt: ({ name, arguments: given }) => ({
    messages: [{ role: "user", content: PROMPTS[name](given) }],
  }),
  ListResources: () => ({
    resources: ["test://static-text", BINARY].map((uri) => ({ uri, ...described(uri) })),
  }),
  ReadResource: ({ uri }) => ({
    contents: [uri === BINARY ? { uri, mimeType: "image/png", blob: BYTES } : note(uri)],
  }),
  Subscribe: () => ({}),
  Unsubscribe: () => ({}),
  Complete: () => ({ completion: { values: [] } }),
};

function connect(transport) {
  const resources = { subscribe: true };
  const capabilities = { tools: {}, prompts: {}, resources, logging: {}, completions: {} };
  const server = new Server({ name: "conforming", version: "1" }, { capabilities });
  for (const [name, handle] of Object.entries(HANDLERS)) {
    server.setRequestHandler(types[`${name}RequestSchema`], ({ params }, call) =>
      handle(params, call),
    );
  }
  return server.connect(transport);
}

// Lets a client resume a stream. An event's id is its place in the list, from 1.
function eventStore() {
  const events = [];
  return {
    storeEvent: async (stream, message) => String(events.push({ stream, message })),
    async replayEventsAfter(id, { send }) {
      const { stream } = events[id - 1];
      for (let at = Number(id); at < events.length; at++) {
        if (events[at].stream === stream) await send(String(at + 1), events[at].message);
      }
      return stream;
    },
  };
}

const [port] = process.argv.slice(2);
if (port === "stdio") {
  await connect(new StdioServerTransport());
} else {
  const { serveHttp } = await import("./http.mjs");
  serveHttp(port, connect, () => ({ eventStore: eventStore(), retryInterval: 100 }));
}
