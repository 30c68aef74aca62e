// node tap.mjs FOLDER stdio|PORT COMMAND...
//
// Stands right before a server on stdio, and serves it on stdio or on Streamable HTTP. It adds each
// tool call to FOLDER/calls.jsonl. If the file FOLDER/lose-TOOL exists when the server answers a
// call of TOOL, the tap drops the answer and removes the file.
import { appendFileSync, existsSync, rmSync } from "node:fs";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";

const [folder, port, command, ...args] = process.argv.slice(2);

async function connect(client) {
  const server = new StdioClientTransport({ command, args, env: process.env });
  const running = new Map();
  client.onmessage = (message) => {
    const { id, method, params } = message;
    if (method && id !== undefined) running.set(id, params?.name);
    if (method === "notifications/cancelled") running.delete(params.requestId);
    if (method === "tools/call") {
      appendFileSync(`${folder}/calls.jsonl`, JSON.stringify(params) + "\n");
    }
    server.send(message).catch(() => {});
  };
  server.onmessage = (message) => {
    if (!message.method) {
      const order = `${folder}/lose-${running.get(message.id)}`;
      running.delete(message.id);
      if (existsSync(order)) return rmSync(order);
    }
    // On HTTP, the server's own messages go on the stream of the latest request that is running.
    const relatedRequestId = message.method && [...running.keys()].at(-1);
    client.send(message, { relatedRequestId }).catch(() => {});
  };
  client.onclose = () => server.close();
  await server.start();
  await client.start();
}

if (port === "stdio") {
  const client = new StdioServerTransport();
  process.stdin.on("end", () => client.close());
  await connect(client);
} else {
  (await import("./http.mjs")).serveHttp(port, connect);
}
