// A scripted agent, on the official TypeScript client, that knows nothing of otel-effects. It adds
// a guest to a list with npm's filesystem server, loses the answer, and tries again.
//
// Its arguments go before the server's command, as they would in a host's config.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const folder = mkdtempSync(join(tmpdir(), "guests-"));
const path = join(folder, "guests.md");
writeFileSync(path, "# Guests\n");

const server = import.meta.resolve("@modelcontextprotocol/server-filesystem/dist/index.js");
const [command, ...args] = [...process.argv.slice(2), "node", fileURLToPath(server), folder];
const transport = new StdioClientTransport({ command, args, env: process.env });
const client = new Client({ name: "guest-list", version: "1" });
await client.connect(transport);

// Drops the next answer. The signal then makes the client give up, as it would on a timeout.
function loseNextAnswer() {
  const deliver = transport.onmessage;
  const waiting = new AbortController();
  transport.onmessage = (message) => {
    if (message.method) return deliver(message);
    transport.onmessage = deliver;
    waiting.abort("timed out");
  };
  return waiting.signal;
}

const edits = [{ oldText: "# Guests", newText: "# Guests\n- Ada" }];
const addGuest = { name: "edit_file", arguments: { path, edits } };
try {
  await client.callTool(addGuest, undefined, { signal: loseNextAnswer() });
} catch {
  console.log("no answer; trying again");
  const result = await client.callTool(addGuest);
  console.log(result.isError ? result.content[0].text : "the edit is done");
}
await client.close();

console.log(`times that Ada is listed: ${readFileSync(path, "utf8").split("- Ada").length - 1}`);
rmSync(folder, { recursive: true });
