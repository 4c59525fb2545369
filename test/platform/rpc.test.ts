import { expect, onTestFinished, test } from "vitest";
import { RpcClient } from "../../src/platform/rpc.ts";
import { TransportError } from "../../src/platform/status.ts";
import { createSandbox } from "../support/binary.ts";

function startClient(script) {
  const sandbox = createSandbox();
  const filterStderr = (line) => line.replace("hunter-5", "[secret]");
  const client = new RpcClient("the child", ["sh", "-c", script], { env: sandbox.env, filterStderr });
  onTestFinished(() => client.abort("was closed"));
  return { ...sandbox, client };
}

test("replies are matched to their calls in any order", async () => {
  const { client } = startClient(
    `read a; read b; echo '{"seq":2,"error":"refused"}'; echo '{"seq":1,"result":7}'; cat`,
  );
  expect(await Promise.allSettled([client.call("first"), client.call("second")])).toMatchObject([
    { value: 7 },
    { reason: { message: "refused" } },
  ]);
});

test.for([
  ["read call; echo bad key hunter-5 >&2; exit 255", "the child exited with status 255: bad key [secret]"],
  ["read call; sleep 600 & exit 3", "the child exited with status 3"],
  [`read call; printf '{"seq":1'; kill -9 $$`, "the child exited with SIGKILL"],
  ["echo Welcome; sleep 600", "the child sent a line that is not JSON"],
])("`%s` rejects the pending and each later call", async ([script, message]) => {
  const { client } = startClient(script);
  const errors = [
    await client.call("first").catch((error) => error),
    await client.call("next").catch((error) => error),
  ];
  for (const error of errors) expect([error instanceof TransportError, error.message]).toEqual([true, message]);
});

test("close kills the process group of a child that ignores the end of its stdin", async () => {
  const { client, listProcesses } = startClient(`read call; sleep 600 & echo '{"seq":1}'; wait`);
  await client.call("start");
  await client.close(50);
  await expect.poll(listProcesses).toEqual([]);
});
