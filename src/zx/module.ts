/** The `xce-test` module, which a script run by `xce_test zx` can import. */

export { type Verdict, verdicts } from "../checker/verdict.ts";
export type { Result } from "../cluster/child.ts";
export type { ClusterNode } from "../cluster/cluster.ts";
export type { Control } from "../cluster/control.ts";
export type { FaultName } from "../faults/catalog.ts";
export { type HuntOptions, hunt } from "../hunt/hunt.ts";
export { freePorts } from "../platform/ports.ts";
export { self } from "../platform/runtime.ts";
export { Failure, Status } from "../platform/status.ts";
export type { HuntResult } from "../report/hunt-result.ts";
export type { RoundResult, RunResult } from "../report/result.ts";
export { type Action, type Fault, faults } from "../soak/custom-fault.ts";
export type { Scene } from "../soak/effects.ts";
export type { SoakOptions } from "../soak/options.ts";
export { type SoakResult, soak } from "../soak/soak.ts";
export { LocalCluster, type LocalNode } from "./local-cluster.ts";
export { type Adapter, AdapterError, type AdapterJob, serveAdapter } from "./serve-adapter.ts";
export type { ConsumeOptions } from "./serve-consumer.ts";
export { type PipeOptions, xce } from "./xce.ts";
