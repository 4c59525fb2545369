/** Decodes each FUSE request, whose fields are at the offsets of <linux/fuse.h>, into a call of the file system. */

import { constants } from "node:fs";
import { constants as osConstants } from "node:os";
import { serveExtendedAttribute } from "./extended-attributes.ts";
import type { AttributeChanges, FileSystem, Mutation } from "./file-system.ts";
import {
  type FuseRequest,
  type FuseResult,
  Opcode,
  SetattrField,
  seekData,
  writeFromMapping,
} from "./fuse-protocol.ts";
import type { Link, Ownership } from "./inodes.ts";

const { ENOSYS, ENOTTY } = osConstants.errno;

function decodeAttributes(request: FuseRequest): AttributeChanges {
  const fields = request.readUint32(0);
  const changes: AttributeChanges = {};
  if (fields & SetattrField.size) changes.size = request.readInt64(16);
  if (fields & SetattrField.mtime) changes.modifiedAtMs = request.readInt64(40) * 1000 + request.readUint32(60) / 1e6;
  if (fields & SetattrField.mode) changes.mode = request.readUint32(68);
  if (fields & SetattrField.uid) changes.uid = request.readUint32(76);
  if (fields & SetattrField.gid) changes.gid = request.readUint32(80);
  return changes;
}

/** Serves a request that changes no data or entry, and returns any other unapplied. FORGET has no reply. */
export function decodeRequest(request: FuseRequest, fileSystem: FileSystem): FuseResult | Mutation | undefined {
  const reply = fileSystem.reply.clear();
  const inode = fileSystem.getInode(request.inodeId);
  const getLink = (offset: number): Link => ({ parent: inode, name: request.readName(offset) });
  const getOwnership = (mode: number): Ownership => ({ mode, uid: request.uid, gid: request.gid });
  switch (request.opcode) {
    case Opcode.init:
      return reply.addInit(request.readUint32(8));
    case Opcode.statfs:
      return fileSystem.readStatistics();
    case Opcode.lookup:
      return fileSystem.lookUpEntry(getLink(0));
    case Opcode.forget:
      return fileSystem.forgetInode(request.inodeId, request.readInt64(0));
    case Opcode.batchForget:
      for (let offset = 8; offset < 8 + request.readUint32(0) * 16; offset += 16)
        fileSystem.forgetInode(request.readInt64(offset), request.readInt64(offset + 8));
      return undefined;
    case Opcode.getattr:
      return reply.addAttributes(inode);
    case Opcode.setattr:
      return fileSystem.setAttributes(inode, decodeAttributes(request));
    case Opcode.readlink:
      return reply.addText(inode.symlinkTarget ?? "");
    case Opcode.open:
      return fileSystem.openFile(inode);
    case Opcode.opendir:
      return fileSystem.openDirectory();
    case Opcode.release:
    case Opcode.releasedir:
      return fileSystem.releaseHandle(inode, request.readInt64(0));
    case Opcode.readdir:
      return fileSystem.readDirectory(inode, request.readInt64(0), request.readInt64(8), request.readUint32(16));
    case Opcode.read:
      return reply.addBytes(request.readUint32(16), (target) =>
        inode.volume.cache.read(inode, target, request.readInt64(8)),
      );
    case Opcode.write: {
      const isFromMapping = Boolean(request.readUint32(20) & writeFromMapping);
      return fileSystem.prepareWrite(inode, request.readBytes(40), request.readInt64(8), isFromMapping);
    }
    case Opcode.fsync:
      return fileSystem.prepareSync(inode, request.readInt64(0));
    case Opcode.fsyncdir:
      inode.volume.directoryLog.syncDirectory(inode);
      return reply;
    case Opcode.fallocate:
      return fileSystem.prepareAllocate(inode, request.readInt64(8), request.readInt64(16), request.readUint32(24));
    case Opcode.lseek:
      return fileSystem.seekOffset(inode, request.readInt64(8), request.readUint32(16) === seekData);
    case Opcode.setxattr:
    case Opcode.getxattr:
    case Opcode.listxattr:
    case Opcode.removexattr:
      return serveExtendedAttribute(request, inode, reply, (operation) =>
        fileSystem.reportUnsupported(inode, operation),
      );
    case Opcode.ioctl: {
      // A local file system serves the commands of type `f`, such as FS_IOC_SETFLAGS. It refuses most others too.
      const command = request.readUint32(12);
      if (((command >> 8) & 0xff) === "f".charCodeAt(0))
        fileSystem.reportUnsupported(inode, `ioctl 0x${command.toString(16)}`);
      return ENOTTY;
    }
    case Opcode.tmpfile:
      return fileSystem.openUnnamedFile(inode, getOwnership(request.readUint32(4)));
    case Opcode.create: {
      const mode = request.readUint32(4);
      const isTemporary = Boolean(request.readUint32(0) & constants.O_EXCL) && (mode & 0o777) === 0o600;
      return fileSystem.prepareCreate({ ...getLink(16), isTemporary }, getOwnership(mode), { isOpened: true });
    }
    case Opcode.mknod:
      return fileSystem.prepareCreate(getLink(16), getOwnership(request.readUint32(0)));
    case Opcode.mkdir:
      return fileSystem.prepareCreate(getLink(8), getOwnership(request.readUint32(0) | constants.S_IFDIR));
    case Opcode.symlink: {
      const link = getLink(0);
      const symlinkTarget = request.readName(link.name.length + 1);
      return fileSystem.prepareCreate(link, getOwnership(constants.S_IFLNK | 0o777), { symlinkTarget });
    }
    case Opcode.link:
      return fileSystem.prepareLink(getLink(8), fileSystem.getInode(request.readInt64(0)));
    case Opcode.unlink:
    case Opcode.rmdir:
      return fileSystem.prepareUnlink(getLink(0));
    case Opcode.rename:
    case Opcode.rename2: {
      const [flags, nameOffset] = request.opcode === Opcode.rename ? [0, 8] : [request.readUint32(8), 16];
      const source = getLink(nameOffset);
      const name = request.readName(nameOffset + source.name.length + 1);
      return fileSystem.prepareRename(source, { parent: fileSystem.getInode(request.readInt64(0)), name }, flags);
    }
    default:
      // The kernel then stops sending the operation, and does without it, as it does for FLUSH and COPY_FILE_RANGE.
      return ENOSYS;
  }
}
