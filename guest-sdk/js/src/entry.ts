/** The entry point for jco: each exported interface, under the name that jco expects. */

import type * as wire from "chanbox:connector/types@1.1.0";
import connector from "#connector";
import { ConnectorError } from "./error.ts";
import { runRenewable } from "./renewal.ts";
import { blockingFetch } from "./transport.ts";
import { validateString } from "./wire.ts";

async function callConnector<T>(method: () => T | Promise<T>): Promise<T> {
  try {
    return await method();
  } catch (thrown) {
    throw { payload: ConnectorError.from(thrown).toWire() };
  }
}

function throwUnsupported(operation: string): never {
  throw new ConnectorError(`this connector does not support ${operation}`, { kind: "unsupported" });
}

export const lifecycle = {
  open: () =>
    callConnector(async (): Promise<wire.Connection> => {
      const { accountId, state = "", pairingUrl } = connector.open ? await connector.open() : { accountId: "default" };
      const metadata = pairingUrl ? JSON.stringify({ pairing_url: pairingUrl }) : "";
      return { accountId: validateString(accountId), state: validateString(state), metadata };
    }),
  close: () => callConnector(() => connector.close?.()),
};

export const listener = {
  listen(cursor: string | undefined): Promise<void> {
    globalThis.fetch = blockingFetch;
    return callConnector(() =>
      runRenewable(() => (connector.listen ? connector.listen(cursor) : throwUnsupported("listening"))),
    );
  },
};

export const sender = {
  send: (message: wire.Outbound) =>
    callConnector(async (): Promise<wire.Delivery> => {
      const ids = connector.send ? await connector.send(message) : throwUnsupported("sending");
      return { messageIds: ids.map(validateString), metadata: "" };
    }),
};

export const actions = {
  action: (name: string, args: wire.Json) =>
    callConnector(async (): Promise<wire.Json> => {
      const result = connector.action
        ? await connector.action(name, JSON.parse(args || "{}"))
        : throwUnsupported("actions");
      return JSON.stringify(result ?? {});
    }),
};

export const notices = {
  onEvent: (event: wire.ExecutionEvent) => callConnector(() => connector.onEvent?.(event)),
};

export const indicator = {
  activity: (state: wire.ActivityState) => callConnector(() => connector.activity?.(state)),
};

export const attachments = {
  fetchAttachment: (attachment: wire.Attachment) =>
    callConnector(() =>
      connector.fetchAttachment ? connector.fetchAttachment(attachment) : throwUnsupported("downloads"),
    ),
};

export const webhooks = {
  webhook: (request: wire.WebhookRequest) =>
    callConnector(() => (connector.webhook ? connector.webhook(request) : throwUnsupported("webhooks"))),
};

export const drafts = {
  updateDraft: (draft: wire.Outbound) =>
    callConnector(() => (connector.updateDraft ? connector.updateDraft(draft) : throwUnsupported("drafts"))),
  deleteDraft: (draft: wire.Outbound) =>
    callConnector(() => (connector.deleteDraft ? connector.deleteDraft(draft) : throwUnsupported("drafts"))),
};
