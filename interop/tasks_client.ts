// Makes the call in argv through the official Tasks extension, and prints the task's kind and its outcome.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import {
  createTaskSessionFromClient,
  type JsonRpcResponse,
  type RawClientDispatch,
} from "@modelcontextprotocol/ext-tasks/client";
import type { JsonValue } from "@modelcontextprotocol/ext-tasks/core";

const [tool, json] = process.argv.slice(2);
const url = new URL(`${process.env.SAYSO_URL}/mcp`);
const requestInit = { headers: { Authorization: `Bearer ${process.env.SAYSO_TOKEN}` } };
const clientInfo = { name: "tasks", version: "1.0.0" };

const client = new Client(clientInfo, { versionNegotiation: { mode: "auto" } });
await client.connect(new StreamableHTTPClientTransport(url, { requestInit }));

// The SDK's client refuses task results, so the extension leaves it to its host to send these requests.
const rawDispatch: RawClientDispatch = async (request) => {
  const transport = new StreamableHTTPClientTransport(url, { requestInit });
  await transport.start();
  try {
    return await new Promise<JsonRpcResponse>((resolve, reject) => {
      transport.onerror = reject;
      transport.onmessage = (message) => {
        if ("result" in message) resolve({ kind: "result", result: message.result as JsonValue });
        if ("error" in message) reject(new Error(message.error.message));
      };
      transport.send({ jsonrpc: "2.0", id: 1, ...(request as { method: string }) }).catch(reject);
    });
  } finally {
    await transport.close();
  }
};

const session = createTaskSessionFromClient(client, {
  endpointId: "sayso",
  rawDispatch,
  v2RequestFraming: { protocolVersion: "2026-07-28", clientInfo, clientCapabilities: {} },
});
const execution = await session.callTool(tool, JSON.parse(json) as Record<string, JsonValue>);
if (process.env.CANCEL) await execution.cancel();
const { outcome } = await execution.settle();
console.log(JSON.stringify({ kind: execution.kind, outcome }));
await session.close();
await client.close();
