// The tools, resources and prompts that the conformance suite asks a server for, by the names that it uses.

import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  type CallToolResult,
  completable,
  type ContentBlock,
  createMcpHandler,
  fromJsonSchema,
  inputRequired,
  type InputRequiredResult,
  McpServer,
  ResourceTemplate,
  type ServerContext,
} from "@modelcontextprotocol/server";
import { z } from "zod";

const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
const WAV = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA=";

const image: ContentBlock = { type: "image", data: PNG, mimeType: "image/png" };
const text = (text: string): ContentBlock => ({ type: "text", text });
const embedded = (uri: string): ContentBlock => ({
  type: "resource",
  resource: { uri, mimeType: "text/plain", text: "Embedded" },
});
const done: CallToolResult = { content: [text("Done")] };

type Result = CallToolResult | InputRequiredResult;
type Tool = (context: ServerContext) => Result | Promise<Result>;

const fails: Tool = () => ({ content: [text("This always fails")], isError: true });

const logs: Tool = async ({ mcpReq }) => {
  for (const message of ["started", "working", "finished"]) {
    await mcpReq.log("info", message);
    await sleep(50);
  }
  return done;
};

const progresses: Tool = async ({ mcpReq }) => {
  const progressToken = mcpReq._meta?.progressToken;
  if (progressToken === undefined) return done;
  for (const progress of [0, 50, 100]) {
    await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress, total: 100 } });
    await sleep(50);
  }
  return done;
};

// These really ask, so that their scenarios fail on Sayso's refusal and not on a missing tool.
const question = inputRequired.elicit({ message: "Who?", requestedSchema: { type: "object", properties: {} } });
const sample = inputRequired.createMessage({ messages: [], maxTokens: 1 });
const elicits = (): InputRequiredResult => inputRequired({ inputRequests: { user_name: question } });
const samples: Tool = () => inputRequired({ inputRequests: { sample } });

let toolsChanged = false;

const tools: Record<string, Tool> = {
  // The header scenarios call the first tool in the list, and Sayso sorts it by name.
  any_tool: () => done,
  test_simple_text: () => done,
  test_image_content: () => ({ content: [image] }),
  test_audio_content: () => ({ content: [{ type: "audio", data: WAV, mimeType: "audio/wav" }] }),
  test_embedded_resource: () => ({ content: [embedded("test://embedded-resource")] }),
  test_multiple_content_types: () => ({ content: [text("Mixed"), image, embedded("test://mixed")] }),
  test_error_handling: fails,
  test_tool_with_logging: logs,
  test_logging_tool: logs,
  test_tool_with_progress: progresses,
  test_trigger_tool_change: async ({ mcpReq }) => {
    toolsChanged = !toolsChanged;
    handler.notify.toolsChanged();
    await mcpReq.notify({ method: "notifications/tools/list_changed" });
    return done;
  },
  test_sampling: samples,
  test_missing_capability: samples,
  test_elicitation: elicits,
  test_elicitation_sep1034_defaults: elicits,
  test_elicitation_sep1330_enums: elicits,
  test_streaming_elicitation: elicits,
  test_input_required_result_capabilities: samples,
  test_input_required_result_elicitation: elicits,
  test_input_required_result_list_roots: () => inputRequired({ inputRequests: { roots: inputRequired.listRoots() } }),
  test_input_required_result_multi_round: elicits,
  test_input_required_result_multiple_inputs: () => inputRequired({ inputRequests: { question, sample } }),
  test_input_required_result_request_state: elicits,
  test_input_required_result_sampling: samples,
  test_input_required_result_tampered_state: elicits,
  failing_job: fails,
  confirm_delete: elicits,
  // The SDK makes a tool result of whatever a tool throws, but a JSON-RPC error of a missing capability.
  protocol_error_job: samples,
};

const schemas = {
  test_custom_headers: {
    type: "object",
    properties: { region: { type: "string", "x-mcp-header": "Region" } },
    required: ["region"],
  },
  json_schema_2020_12_tool: {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    type: "object",
    $defs: { address: { $anchor: "addressDef", type: "object" } },
    properties: { address: { $ref: "#/$defs/address" }, contactMethod: {}, phone: {}, email: {} },
    allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
    if: { properties: { contactMethod: { const: "phone" } } },
    then: { required: ["phone"] },
    else: { required: ["email"] },
    additionalProperties: false,
  },
} as const;

function addTools(server: McpServer): void {
  for (const [name, tool] of Object.entries(tools)) server.registerTool(name, { description: name }, tool);
  for (const [name, schema] of Object.entries(schemas)) {
    server.registerTool(name, { description: name, inputSchema: fromJsonSchema(schema) }, () => done);
  }
  server.registerTool("greet", { description: "Greets", inputSchema: z.object({ name: z.string() }) }, ({ name }) => ({
    content: [text(`Hello, ${name}!`)],
  }));
  server.registerTool(
    "slow_compute",
    { description: "Waits", inputSchema: z.looseObject({ seconds: z.number() }) },
    ({ seconds }) => sleep(seconds * 1000, done),
  );
  if (toolsChanged) server.registerTool("test_added", { description: "Comes and goes" }, () => done);
}

function addResources(server: McpServer): void {
  const bodies = {
    "test://static-text": { mimeType: "text/plain", text: "Static" },
    "test://static-binary": { mimeType: "image/png", blob: PNG },
    "test://watched-resource": { mimeType: "text/plain", text: "Watched" },
  };
  for (const [uri, body] of Object.entries(bodies)) {
    server.registerResource(uri, uri, { description: uri }, () => ({ contents: [{ uri, ...body }] }));
  }
  const template = new ResourceTemplate("test://template/{id}/data", { list: undefined });
  server.registerResource("template", template, { description: "Data by id" }, (uri, { id }) => ({
    contents: [{ uri: uri.href, mimeType: "application/json", text: JSON.stringify({ id }) }],
  }));
}

function addPrompts(server: McpServer): void {
  const description = "A prompt";
  const says = (...blocks: ContentBlock[]) => ({
    messages: blocks.map((content) => ({ role: "user" as const, content })),
  });
  server.registerPrompt("test_simple_prompt", { description }, () => says(text("Simple")));
  server.registerPrompt("test_prompt_with_image", { description }, () => says(image, text("Describe it")));
  server.registerPrompt("test_input_required_result_prompt", { description }, elicits);
  server.registerPrompt(
    "test_prompt_with_arguments",
    { description, argsSchema: z.object({ arg1: completable(z.string(), () => ["paris"]), arg2: z.string() }) },
    ({ arg1, arg2 }) => says(text(`${arg1} and ${arg2}`)),
  );
  server.registerPrompt(
    "test_prompt_with_embedded_resource",
    { description, argsSchema: z.object({ resourceUri: z.string() }) },
    ({ resourceUri }) => says(embedded(resourceUri)),
  );
}

const handler = createMcpHandler(() => {
  const server = new McpServer({ name: "fixture", version: "1.0.0" }, { capabilities: { logging: {} } });
  for (const add of [addTools, addResources, addPrompts]) add(server);
  return server;
});
const serve = toNodeHandler(handler);
createServer((request, response) => void serve(request, response)).listen(Number(process.env.PORT), "127.0.0.1");
