/** The channel's config, log and status conditions. `console` output also goes to the log. */

import { config as configJson, currentConnection } from "chanbox:connector/host@1.1.0";
import type { Connection } from "./connector.ts";
import { ConnectorError } from "./error.ts";
import type { JsonObject } from "./wire.ts";

export { log, setCondition } from "chanbox:connector/host@1.1.0";

/** Returns the channel's config, with defaults applied and each secret replaced by a placeholder. */
export function config<Config = JsonObject>(): Config {
  return JSON.parse(configJson() || "{}");
}

/** Returns the result of `open`. */
export function connection(): Required<Connection> {
  const current = currentConnection();
  if (!current) throw new ConnectorError("the channel is not open");
  const { accountId, state, metadata } = current;
  return { accountId, state, pairingUrl: JSON.parse(metadata || "{}").pairing_url ?? "" };
}
