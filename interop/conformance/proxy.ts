// The suite cannot send a credential. This adds the bearer token, and passes all else through, Host and Origin too.

import { createServer, request } from "node:http";
import { pipeline } from "node:stream";

const { hostname, port } = new URL(process.env.SAYSO_URL ?? "");

createServer((incoming, outgoing) => {
  const headers = [...incoming.rawHeaders, "Authorization", `Bearer ${process.env.SAYSO_TOKEN}`];
  const forwarded = request({ hostname, port, method: incoming.method, path: incoming.url, headers }, (reply) => {
    outgoing.writeHead(reply.statusCode ?? 502, reply.rawHeaders).flushHeaders();
    // A stream that either side drops is dropped on the other, which is all there is to do about it.
    pipeline(reply, outgoing, () => {});
  });
  forwarded.on("error", () => outgoing.destroy());
  incoming.pipe(forwarded);
}).listen(Number(process.env.PORT), "127.0.0.1");
