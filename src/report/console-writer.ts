/** Writes the lines of a soak or a hunt to stdout, below which a terminal shows one line of progress. */

import { isatty } from "node:tty";
import { writeStdout } from "../platform/output.ts";
import { escapeLine } from "../platform/text.ts";

const eraseLine = "\r\x1b[K";

export class ConsoleWriter {
  readonly isTerminal = isatty(1);
  readonly #isSilent: boolean;
  #pendingWrites: Promise<void> = Promise.resolve();

  constructor(isSilent = false) {
    this.#isSilent = isSilent;
  }

  /** The lines must already be escaped. */
  writeLines(lines: string[]): void {
    for (const line of lines) this.#write(`${this.isTerminal ? eraseLine : ""}${line}\n`);
  }

  /** Until the result is disposed of, redraws the line at a terminal. Elsewhere it is printed every `logIntervalMs`, if given. */
  showProgress(getText: () => string | Promise<string>, logIntervalMs?: number): Disposable {
    const intervalMs = this.isTerminal ? 100 : logIntervalMs;
    let isShown = true;
    const showText = async (): Promise<void> => {
      const text = escapeLine(await getText());
      // With wrapping switched off, the line can be erased on a terminal of any width.
      if (isShown) this.#write(this.isTerminal ? `${eraseLine}\x1b[?7l${text}\x1b[?7h` : `${text}\n`);
    };
    const timer = intervalMs && !this.#isSilent ? setInterval(showText, intervalMs).unref() : undefined;
    return {
      [Symbol.dispose]() {
        isShown = false;
        clearInterval(timer);
      },
    };
  }

  flush(): Promise<void> {
    return this.#pendingWrites;
  }

  /** A closed terminal or pipe must not stop a run from reverting its fault, and the exit code still has the verdict. */
  #write(text: string): void {
    if (!this.#isSilent) this.#pendingWrites = this.#pendingWrites.then(() => writeStdout(text, "")).catch(() => {});
  }
}
