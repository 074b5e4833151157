/** An in-memory key-value cache that the channel's instances share. It is lost when the host exits. */

import { set as write } from "chanbox:connector/scratch@1.1.0";
import { callHost } from "./error.ts";

export { get } from "chanbox:connector/scratch@1.1.0";

/** Sets `key`, or removes it if `value` is `undefined`. A full cache evicts its oldest entries. */
export function set(key: string, value: string | undefined): void {
  callHost(() => write(key, value));
}
