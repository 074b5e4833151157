import * as websocket from "chanbox:connector/websocket@1.1.0";
import { callHost } from "./error.ts";

/** A blocking WebSocket, to a URL that a `WEBSOCKET` rule allows. */
export class Socket {
  #socket: websocket.Socket;

  constructor(url: string) {
    this.#socket = callHost(() => websocket.connect(url));
  }

  /** Sends `frame` as JSON. It must match one of the rule's `frames`. */
  send(frame: object): void {
    callHost(() => this.#socket.send(JSON.stringify(frame)));
  }

  ping(): void {
    callHost(() => this.#socket.ping());
  }

  /** Returns the next event, or `idle` after `timeoutMs`. */
  receive(timeoutMs: number): websocket.SocketEvent {
    return callHost(() => this.#socket.receive(timeoutMs));
  }

  /** Closes the socket and releases its handle, which counts toward the instance's socket limit. */
  close(code = 1000): void {
    this.#socket.close(code);
    this.#socket[Symbol.dispose]();
  }
}
