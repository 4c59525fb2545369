/** Lists and registers the jobs of one scope. */

import { array, boolean, minValue, nullish, number, object, optional, pipe, string } from "valibot";
import type { Job, RequestContext, Submission } from "../../client/backend.ts";
import { ClusterError } from "../../client/errors.ts";
import { canonicalizeId } from "../../client/ids.ts";
import { type ClusterUrl, defaultNamespace } from "../../client/url.ts";
import { parseReply } from "../http.ts";
import { type Api, createNomadError } from "./api.ts";

const Registered = object({ JobModifyIndex: pipe(number(), minValue(1)) });
const Deregistered = object({ JobModifyIndex: number() });
const Stubs = array(
  object({
    ID: string(),
    Status: string(),
    Stop: optional(boolean()),
    ParameterizedJob: optional(boolean()),
    Meta: nullish(object({ command: optional(string()) })),
  }),
);
const Drivers = nullish(array(string()), []);
const Namespace = object({
  Capabilities: nullish(object({ EnabledTaskDrivers: Drivers, DisabledTaskDrivers: Drivers })),
});

interface JobList {
  jobs: Job[];
  nextToken?: string;
  /** The Raft index of the last change to any job, in the state that was read. */
  index: number;
}

/**
 * A parameterized job gets no evaluation, so it never occupies a scheduler or a batch queue. If someone dispatches
 * it, no node meets its constraint. The user's command is only a label.
 */
const buildJob = (name: string, command: string, driver: string): object => ({
  ID: name,
  Name: name,
  Type: "batch",
  ParameterizedJob: { Payload: "forbidden" },
  Priority: 1,
  Datacenters: ["*"],
  Meta: { command },
  // biome-ignore lint/suspicious/noTemplateCurlyInString: it is Nomad's own syntax.
  Constraints: [{ LTarget: "${attr.kernel.name}", Operand: "=", RTarget: "xce-test-never" }],
  TaskGroups: [{ Name: "never", Tasks: [{ Name: "never", Driver: driver }] }],
});

export class ScopeJobs {
  readonly prefix: string;
  readonly #api: Api;
  readonly #namespace?: string;
  #driver = "xce-test-never";

  constructor(api: Api, { scope, namespace }: ClusterUrl) {
    // No scope contains a dot, so no scope's prefix is a prefix of another's.
    this.prefix = `xce-test.${scope}.`;
    this.#api = api;
    this.#namespace = namespace;
  }

  /** The jobs whose ids begin with `idPrefix`. */
  async list(
    node: string,
    idPrefix: string,
    query: Record<string, string | number | boolean>,
    context: RequestContext,
  ): Promise<JobList> {
    const parameters = Object.entries({ prefix: this.prefix + idPrefix, ...query });
    const path = `jobs?${parameters.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&")}`;
    const reply = await this.#api.call(node, "GET", path, context);
    const stubs = parseReply(Stubs, reply);
    if (reply.getHeader("x-nomad-knownleader") !== "true")
      throw new ClusterError("not-ready", `${node} sent a list without X-Nomad-KnownLeader: true`);
    // Nomad lists a namespace that does not exist as an empty one.
    if (stubs.length === 0 && this.#namespace) await this.#getAllowedDrivers(node, context);
    const jobs = stubs.flatMap(({ ID, Status, Stop, ParameterizedJob, Meta }): Job[] => {
      const id = ID.slice(this.prefix.length);
      if (!ID.startsWith(this.prefix) || canonicalizeId(id) !== id) return [];
      // Nomad calls a parameterized job "running" while it waits for a dispatch.
      const state = ParameterizedJob && Status === "running" ? "pending" : Status;
      return [{ id, state, command: Meta?.command ?? "", isCancelled: Stop }];
    });
    const nextToken = reply.getHeader("x-nomad-nexttoken") || undefined;
    return { jobs, nextToken, index: Number(reply.getHeader("x-nomad-index")) || 0 };
  }

  /** The Raft index of the last change to any job: in the server's own state with `stale`, else in a ready leader's. */
  async getIndex(node: string, stale: boolean, context: RequestContext): Promise<number> {
    return (await this.list(node, "probe", { per_page: 1, stale }, context)).index;
  }

  /** Resolves to the job's Raft index. */
  async register(node: string, job: Submission, context: RequestContext): Promise<number> {
    const driver = this.#driver;
    const body = { Job: buildJob(this.prefix + job.id, job.command, driver) };
    try {
      return parseReply(Registered, await this.#api.call(node, "POST", "jobs", context, body)).JobModifyIndex;
    } catch (error) {
      if (!(error instanceof ClusterError && /used task driver/.test(error.detail))) throw error;
      const [allowedDriver] = await this.#getAllowedDrivers(node, context);
      if (!allowedDriver || allowedDriver === driver) throw error;
      this.#driver = allowedDriver;
      return this.register(node, job, context);
    }
  }

  /** Resolves to false if the job was already gone, as after a concurrent purge. */
  async deregister(node: string, id: string, context: RequestContext): Promise<boolean> {
    const path = `job/${encodeURIComponent(this.prefix + id)}?purge=true`;
    try {
      return parseReply(Deregistered, await this.#api.call(node, "DELETE", path, context)).JobModifyIndex > 0;
    } catch (error) {
      // The other deletion was committed after the leader had looked the job up.
      if (error instanceof ClusterError && error.detail.includes("job not found")) return false;
      throw error;
    }
  }

  /** The namespace's `enabled_task_drivers`, less its `disabled_task_drivers`. */
  async #getAllowedDrivers(node: string, context: RequestContext): Promise<string[]> {
    const namespace = this.#namespace ?? defaultNamespace;
    const reply = await this.#api.send(node, "GET", `namespace/${namespace}`, context);
    if (reply.status === 404)
      throw new ClusterError("refused", `${node} has no namespace "${namespace}"; check NOMAD_NAMESPACE`);
    if (reply.status !== 200) throw createNomadError(reply);
    const { Capabilities } = parseReply(Namespace, reply);
    return (
      Capabilities?.EnabledTaskDrivers.filter((driver) => !Capabilities.DisabledTaskDrivers.includes(driver)) ?? []
    );
  }
}
