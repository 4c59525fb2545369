// A stdio: adapter over etcd's JSON gateway, with only what `load` needs.
import { serveAdapter } from "xce-test";

const [endpoint] = (process.env.ETCDCTL_ENDPOINTS as string).split(",");
const rejectUnused = (): Promise<never> => Promise.reject(new Error("the benchmark only submits"));

serveAdapter({
  async submit({ scope, id, command }) {
    const body = JSON.stringify({ key: btoa(`adapter/${scope}/${id}`), value: btoa(command) });
    const reply = await fetch(`${endpoint}/v3/kv/put`, { method: "POST", body });
    const text = await reply.text();
    if (!reply.ok) throw new Error(text);
  },
  list: async () => [],
  purge: rejectUnused,
  members: rejectUnused,
});
