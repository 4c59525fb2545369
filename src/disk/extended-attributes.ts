/** The extended attributes of a file. They are durable at once, as its mode is. Values are Latin-1 strings. */

import { constants } from "node:os";
import { type FuseReply, type FuseRequest, type FuseResult, Opcode } from "./fuse-protocol.ts";
import type { Inode } from "./inodes.ts";

const { EEXIST, ENODATA, ENOTSUP, ERANGE } = constants.errno;
const SetFlag = { create: 1, replace: 2 };
/** The size of an access control list that says no more than the mode does. `cp -a` and `sed -i` try to set one. */
const minimalAclBytes = 28;

export function serveExtendedAttribute(
  request: FuseRequest,
  inode: Inode,
  reply: FuseReply,
  reportUnsupported: (operation: string) => void,
): FuseResult {
  inode.extendedAttributes ??= new Map();
  const attributes = inode.extendedAttributes;
  if (request.opcode === Opcode.removexattr) return attributes.delete(request.readName(0)) ? reply : ENODATA;
  const size = request.readUint32(0);
  if (request.opcode === Opcode.setxattr) {
    const [flags, name] = [request.readUint32(4), request.readName(8)];
    if (name.startsWith("system.")) {
      if (size > minimalAclBytes) reportUnsupported(`setxattr of the access control list ${name}`);
      return ENOTSUP;
    }
    if (flags & SetFlag.create && attributes.has(name)) return EEXIST;
    if (flags & SetFlag.replace && !attributes.has(name)) return ENODATA;
    attributes.set(name, request.readBytes(9 + name.length).toString("latin1"));
    return reply;
  }
  const value =
    request.opcode === Opcode.getxattr
      ? attributes.get(request.readName(8))
      : [...attributes.keys()].map((name) => `${name}\0`).join("");
  if (value === undefined) return ENODATA;
  // A request with the size 0 asks for the size of the value.
  if (!size) return reply.addUint32(value.length, 0);
  return value.length > size ? ERANGE : reply.addText(value);
}
