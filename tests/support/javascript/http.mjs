import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const LOOPBACK = /^(http:\/\/)?(127\.0\.0\.1|localhost)(:\d+)?$/;

// Serves Streamable HTTP on loopback. `connect` is given the transport of each new session.
export function serveHttp(port, connect, options = () => ({})) {
  const sessions = new Map();
  createServer(async (request, response) => {
    const { host, origin = host, "mcp-session-id": id } = request.headers;
    if (!LOOPBACK.test(host) || !LOOPBACK.test(origin)) return response.writeHead(403).end();
    if (id && !sessions.has(id)) return response.writeHead(404).end();
    const transport =
      sessions.get(id) ??
      new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        async onsessioninitialized(id) {
          sessions.set(id, transport);
          await connect(transport);
        },
        ...options(),
      });
    await transport.handleRequest(request, response);
  }).listen(Number(port), "127.0.0.1");
}
