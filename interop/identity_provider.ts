// oidc-provider on PORT, as the identity provider of the gateway at SAYSO_URL. Each start makes a new signing key.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";

import Provider from "oidc-provider";

const GROUPS: Record<string, string[]> = {
  ada: ["clerks"],
  grace: ["clerks", "treasurers", "auditors"],
  mallory: ["choir"],
};

// The package's own pages for development load a font from the internet.
const FORM = `<!doctype html><title>Company sign-in</title>
<form><label>Name <input name="name"></label><button>Sign in</button></form>`;

const issuer = `http://localhost:${process.env.PORT}`;
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });

const provider = new Provider(issuer, {
  jwks: { keys: [{ ...key, kid: randomUUID() }] },
  cookies: { keys: [randomUUID()] },
  clients: [
    {
      client_id: "console",
      client_secret: "a secret: 100%", // Basic authentication must encode these signs.
      redirect_uris: [`${process.env.SAYSO_URL}/login/callback`],
    },
    ...["portal", "unlisted"].map((client_id) => ({
      client_id,
      token_endpoint_auth_method: "none" as const,
      redirect_uris: [`${issuer}/back`],
    })),
  ],
  pkce: { required: () => true },
  scopes: ["openid", "offline_access", "sayso"],
  claims: { openid: ["sub"], profile: ["groups"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: GROUPS[sub] }) }),
  extraTokenClaims: (_, token) => ("accountId" in token ? { groups: GROUPS[token.accountId] } : undefined),
  ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, RefreshToken: 600, Session: 600 },
  renderError: (context, error) => void (context.body = JSON.stringify(error)),
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "sayso", accessTokenFormat: "jwt" }),
    },
  },
});

/** Takes anyone at their word, and consents for them to all that the client asks. */
async function interact(request: IncomingMessage, response: ServerResponse, name: string | null): Promise<void> {
  const { params, session } = await provider.interactionDetails(request, response);
  const accountId = session?.accountId ?? name;
  if (!accountId) return void response.writeHead(200, { "content-type": "text/html" }).end(FORM);

  const { client_id, scope = "", resource } = params as Record<string, string | undefined>;
  const grant = new provider.Grant({ accountId, clientId: client_id });
  grant.addOIDCScope(scope);
  if (resource) grant.addResourceScope(resource, scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const answer = provider.callback();
createServer((request, response) => {
  const url = new URL(request.url ?? "/", issuer);
  if (url.pathname.startsWith("/interaction/")) void interact(request, response, url.searchParams.get("name"));
  else if (url.pathname === "/back") response.end("Signed in.");
  else void answer(request, response);
}).listen(Number(process.env.PORT), "127.0.0.1");
