/** Credentials and TLS, from the variables of the `nats` CLI. */

import { readFileSync } from "node:fs";
import { type ConnectionOptions, credsAuthenticator, nkeyAuthenticator } from "@nats-io/transport-node";
import { createUsageError, getErrorCode } from "../../platform/status.ts";
import { loadTlsOptions } from "../tls.ts";

export const tlsVariables = { ca: "NATS_CA", cert: "NATS_CERT", key: "NATS_KEY" };

const authenticatorFactories = {
  NATS_CREDS: (text: string) => credsAuthenticator(Buffer.from(text)),
  NATS_NKEY: (text: string) => nkeyAuthenticator(Buffer.from(/^SU\w+/m.exec(text)?.[0] ?? "invalid")),
};

export async function readConnectionOptions(): Promise<ConnectionOptions> {
  const { NATS_USER, NATS_PASSWORD, NATS_TOKEN, NATS_CA, NATS_CERT, NATS_KEY } = process.env;
  const authenticator = Object.entries(authenticatorFactories).flatMap(([variable, createAuthenticator]) => {
    const path = process.env[variable];
    if (!path) return [];
    try {
      const authenticate = createAuthenticator(readFileSync(path, "utf8"));
      authenticate("nonce");
      return [authenticate];
    } catch (error) {
      // Neither the value nor the error's text is shown, because either may hold the seed.
      throw createUsageError(
        `cannot use the file that ${variable} names (${getErrorCode(error) ?? "invalid content"})`,
      );
    }
  });
  return {
    ...(NATS_PASSWORD ? { user: NATS_USER, pass: NATS_PASSWORD } : { token: NATS_TOKEN || NATS_USER || undefined }),
    authenticator,
    tls:
      NATS_CA || NATS_CERT || NATS_KEY ? ((await loadTlsOptions(tlsVariables)) as ConnectionOptions["tls"]) : undefined,
  };
}
