import { execFileSync } from "node:child_process";
import { join } from "node:path";

/** Creates a certificate authority and certificates in `dir`. `stranger` is self-signed. */
export function createCertificates(dir) {
  function issueCertificate(name, subject, ...extraFlags) {
    const [cert, key] = [join(dir, `${name}.pem`), join(dir, `${name}.key`)];
    const flags = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(" ");
    execFileSync("openssl", [...flags, "-subj", subject, "-out", cert, "-keyout", key, ...extraFlags], {
      stdio: "pipe",
    });
    return { cert, key };
  }
  const ca = issueCertificate("ca", "/CN=test authority");
  const leaf = ["-addext", "basicConstraints=CA:FALSE"];
  const signed = ["-CA", ca.cert, "-CAkey", ca.key, ...leaf];
  const getNameFlags = (list) => ["-addext", `subjectAltName=${list}`];
  // With accounts on, etcd's gateway rejects a client certificate that has a common name.
  return {
    ca: ca.cert,
    server: issueCertificate(
      "server",
      "/O=servers",
      ...signed,
      ...getNameFlags("IP:127.0.0.1,DNS:server.global.nomad"),
    ),
    serverOnly: issueCertificate(
      "server-only",
      "/O=servers",
      ...signed,
      ...getNameFlags("IP:127.0.0.1"),
      "-addext",
      "extendedKeyUsage=serverAuth",
    ),
    client: issueCertificate("client", "/O=clients", ...signed),
    named: issueCertificate("named", "/CN=tester", ...signed),
    stranger: issueCertificate("stranger", "/O=strangers", ...leaf),
  };
}
