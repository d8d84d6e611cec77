// A certified OpenID provider with one client. Whoever types an address is signed in as its owner.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const { issuer, stem, client, tokenSeconds } = JSON.parse(process.env.SETTINGS);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const groups = Array.from({ length: 500 }, (_, number) => `team-${number}`);

const provider = new Provider(issuer, {
  clients: [{ ...client, grant_types: ["authorization_code", "refresh_token"] }],
  jwks: { keys: [key] },
  cookies: { keys: [randomUUID()] },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  features: { devInteractions: { enabled: false }, revocation: { enabled: true } },
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  ttl: { AccessToken: tokenSeconds, IdToken: 3600, Grant: 3600, Interaction: 3600, RefreshToken: 3600, Session: 3600 },
  findAccount: (_, email) => ({
    accountId: email,
    claims: () => ({ sub: email, email, email_verified: true, groups: email.startsWith("staff@") ? groups : [] }),
  }),
});
provider.on("grant.success", ({ oidc }) => console.log(`granted ${oidc.params.grant_type}`));

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end(`<h1>Who are you?</h1><form method="post"><input name="email"><button>Sign in</button></form>`);
  }
  const accountId = new URLSearchParams(await text(request)).get("email");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  console.log(`asked ${accountId}`);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
const tls = { cert: readFileSync(`${stem}.pem`), key: readFileSync(`${stem}.key`) };
const { hostname, port } = new URL(issuer);
createServer(tls, (request, response) => (request.url.startsWith("/interaction/") ? interact : serve)(request, response))
  .listen(port, hostname, () => console.log("listening"));
