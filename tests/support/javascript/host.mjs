// node host.mjs URL | COMMAND...
//
// An MCP host, on the official client. Each line of stdin is [method, ...arguments], and calls that
// method of `actions` or of the client. Each line of stdout says how a call ended, or what the
// server has sent or asked.
import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const say = (line) => console.log(JSON.stringify(line));
const [target, ...args] = process.argv.slice(2);
const transport = target.startsWith("http://")
  ? new StreamableHTTPClientTransport(new URL(target))
  : new StdioClientTransport({ command: target, args, env: process.env });

const capabilities = { sampling: {}, elicitation: { form: {} }, tasks: {} };
const client = new Client({ name: "host", version: "1" }, { capabilities });
const answer = (schema, result) =>
  client.setRequestHandler(schema, ({ method, params }) => (say({ method, params }), result));
answer(types.CreateMessageRequestSchema, {
  role: "assistant",
  model: "scripted",
  content: { type: "text", text: "the model's words" },
});
answer(types.ElicitRequestSchema, {
  action: "accept",
  content: { name: "the user's words", interpretation: "snake" },
});
client.fallbackNotificationHandler = async ({ method, params }) => say({ method, params });
// The client's own handler drops a report that it reads together with the call's answer.
client.removeNotificationHandler("notifications/progress");

let running;
const actions = {
  describe: () => ({
    server: client.getServerVersion(),
    capabilities: client.getServerCapabilities(),
    instructions: client.getInstructions(),
  }),
  pid: () => transport.pid,
  callTool(params) {
    running = new AbortController();
    return client.callTool(params, undefined, { signal: running.signal });
  },
  callAsTask: (params) =>
    Array.fromAsync(client.experimental.tasks.callToolStream(params, undefined, { task: {} })),
  listTasks: () => client.experimental.tasks.listTasks(),
};

await client.connect(transport);
for await (const line of createInterface({ input: process.stdin })) {
  const [method, ...given] = JSON.parse(line);
  if (method === "giveUp") {
    running.abort("timed out"); // The client then sends a cancellation, as it does on a timeout.
    continue;
  }
  Promise.resolve((method in actions ? actions : client)[method](...given)).then(
    (result) => say({ result: result ?? null }),
    (error) => say({ error: error.message }),
  );
}
await transport.terminateSession?.().catch(() => {}); // A test may have killed the other side.
await client.close();
