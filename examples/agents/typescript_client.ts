// The official TypeScript client makes a call that needs approval, and waits for as long as that takes.

import { type CallToolResult, Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const url = process.env.SAYSO_URL ?? "http://127.0.0.1:8787";
const token = process.env.SAYSO_TOKEN;
if (!token) throw new Error("set SAYSO_TOKEN to the output of `sayso token issue --agent assistant`");

/** The id to wait for, if the call has not ended yet. */
function openAction(result: CallToolResult): string | undefined {
  const action = result._meta?.["dev.sayso/action"] as { id: string; state: string } | undefined;
  return action && ["pending", "running"].includes(action.state) ? action.id : undefined;
}

const client = new Client({ name: "example", version: "1.0.0" });
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(`${url}/mcp`), { requestInit }));

// Sayso answers a held call within 3.5 s, so a short time-out is no limit on the approval.
const options = { timeout: 5000 };
const edits = [{ oldText: "# To do", newText: "# To do\n- Buy milk" }];
let result = await client.callTool({ name: "edit_file", arguments: { path: "todo.md", edits } }, options);
for (let id = openAction(result); id; id = openAction(result)) {
  console.error("Waiting for approval: see `sayso requests`");
  result = await client.callTool({ name: "await_action", arguments: { id } }, options);
}
await client.close();

console.log(...result.content.filter((block) => block.type === "text").map((block) => block.text));
process.exitCode = result.isError ? 1 : 0;
