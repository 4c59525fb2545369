/** Quotes `word` so that `sh` reads it as one literal word. */
export const quoteShellWord = (word: string): string =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

const shellWordPattern = /(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+/gs;

/** The words of a shell command, with their quotes removed and nothing expanded. */
export const splitShellWords = (command: string): string[] =>
  (command.match(shellWordPattern) ?? []).map((word) =>
    word.replace(
      /\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)"/gs,
      (_, escaped, single, double) => escaped ?? single ?? double.replace(/\\([$`"\\])/g, "$1"),
    ),
  );
