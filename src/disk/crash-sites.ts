/** Names the crash sites, so that one name means the same operation on each node and in each run. */

const uuid = /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/gi;
const hexId = /^([0-9a-f]{8,}|[a-f]*\d[0-9a-f]*)$/i;
/** Mixed case that is not one capitalized word, as in the names that mkstemp and NATS generate. */
const randomId = /^(?=.{6})(?=.*[a-z]).+[A-Z]/;

const maskWord = (word: string): string => (hexId.test(word) || randomId.test(word) ? "#" : word.replace(/\d+/g, "#"));

/** For example `write member/wal/#-#.wal`, or `rename SHARED_DIR/job_state`. */
export const formatCrashSite = (operation: string, path: string, isShared: boolean): string =>
  `${operation} ${isShared ? "SHARED_DIR/" : ""}${path.replace(uuid, "#").replace(/[0-9a-z]+/gi, maskWord)}`;
