# Patroni in its safest settings, with planned switchovers among the faults:
#   xce_test hunt --cluster examples/hunts/patroni-switchover.yaml --faults all
version: 1
extends: postgres
settings:
  SYNCHRONOUS_MODE: true
  SYNCHRONOUS_MODE_STRICT: true
  DCS: etcd3
maintenance:
  # Patroni refuses the request unless it names the current leader.
  switchover: |
    xce_test zx - <<'END'
    const api = `http://${process.env.HOST}:8008`;
    const { members } = await (await fetch(`${api}/cluster`)).json();
    const leader = members.find(({ role }) => role === "leader")?.name;
    const response = await fetch(`${api}/switchover`, { method: "POST", body: JSON.stringify({ leader }) });
    if (!response.ok) throw new Error(await response.text());
    END
