import { checkDeliveries, type DeliveryCheckOptions } from "../checker/check-deliveries.ts";
import { writeStderr } from "../platform/output.ts";
import { Failure } from "../platform/status.ts";
import type { Session } from "./session.ts";

export async function expectCompleted(session: Session, options: DeliveryCheckOptions): Promise<void> {
  const { status, message = "", result } = await checkDeliveries(await session.getClient(), options);
  const summary = `expect-completed ok: checked=${result.checked} redelivered=${result.redelivered}`;
  session.setResult(result, status ? undefined : summary);
  if (!session.settings.isJson) for (const note of result.notes) await writeStderr(`note: ${note}`);
  if (status) throw new Failure(status, message);
}
