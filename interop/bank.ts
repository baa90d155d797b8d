// A bank on stdio, with its books in the working folder. It dies in the middle of a payment to "nobody".

import { appendFileSync, readFileSync } from "node:fs";

import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const BOOKS = "books.txt";
const lines = () => readFileSync(BOOKS, "utf8").split("\n").filter(Boolean);

serveStdio(() => {
  const server = new McpServer({ name: "bank", version: "1.0.0" });

  server.registerTool("statement", { description: readFileSync("description.txt", "utf8") }, () => ({
    content: [{ type: "text", text: `${lines().length} payments` }],
  }));

  const payment = z.looseObject({ to: z.string(), amount: z.number() });
  server.registerTool("pay", { description: "Pays someone.", inputSchema: payment }, ({ to, amount }) => {
    if (to === "nobody") process.exit(1);
    appendFileSync(BOOKS, `${amount} to ${to}\n`);
    const structuredContent = { txn: `TXN-${1000 + lines().length}` };
    return { content: [{ type: "text", text: structuredContent.txn }], structuredContent };
  });

  server.registerTool("reverse", { inputSchema: z.object({ txn: z.string() }) }, ({ txn }) => {
    appendFileSync(BOOKS, `${txn} reversed\n`);
    return { content: [] };
  });

  return server;
});
