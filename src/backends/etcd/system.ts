import { parseDecimalPosition, type System } from "../../client/url.ts";

export const etcdSystem: System = {
  name: "etcd",
  schemes: ["etcd", "etcd+https"],
  load: () => import("./backend.ts"),
  getSecrets: () => [process.env.ETCDCTL_PASSWORD, process.env.ETCDCTL_USER?.replace(/^[^:]*:?/, "")],
  needsMajority: true,
  // Below the default --max-request-bytes of 1.5 MiB.
  maxPayloadBytes: 2 ** 20,
  parsePosition: parseDecimalPosition,
  pollIntervalMs: 50,
};
