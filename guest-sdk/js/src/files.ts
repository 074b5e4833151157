/** Access to the contents of host-side files. Uploads and downloads do not require it. */

import * as files from "chanbox:connector/files@1.1.0";
import { callHost } from "./error.ts";

export function read(file: files.File, offset = 0, length = Number(file.size)): Uint8Array {
  return callHost(() => files.read(file.handle, BigInt(offset), length));
}

export function create(filename: string, mediaType: string, bytes: Uint8Array): files.File {
  return callHost(() => files.create(filename, mediaType, bytes));
}
