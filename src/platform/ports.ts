import { once } from "node:events";
import { createServer } from "node:net";

async function isPortFree(port: number): Promise<boolean> {
  const server = createServer().listen(port, "127.0.0.1");
  const isFree = await once(server, "listening").then(
    () => true,
    () => false,
  );
  if (isFree) await once(server.close(), "close");
  return isFree;
}

/**
 * Finds consecutive free ports on loopback. They lie below the kernel's ephemeral range, where a client's own
 * connection could take a killed node's port before the node is started again.
 */
export async function freePorts(count: number): Promise<number[]> {
  for (let attempt = 0; attempt < 100; attempt++) {
    const firstPort = 15_000 + Math.floor(Math.random() * 15_000);
    const ports = Array.from({ length: count }, (_, offset) => firstPort + offset);
    if ((await Promise.all(ports.map(isPortFree))).every(Boolean)) return ports;
  }
  throw new Error("cannot listen on 127.0.0.1; is the loopback interface up?");
}
