/** Validates values before they are passed to the host, because the bindings trap on an invalid one. */

/** A JSON object that the host has validated against a schema in the manifest. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- only the schema defines its type
export type JsonObject = Record<string, any>;

export function validateString(value: string): string {
  if (typeof value !== "string") throw new TypeError(`expected a string, not ${JSON.stringify(value)?.slice(0, 80)}`);
  return value;
}

export function validateOptionalString(value: string | undefined): string | undefined {
  return value === undefined ? value : validateString(value);
}

/** Converts a size or a timestamp to a u64. An out-of-range value is treated as absent. */
export function toOptionalU64(value: number | bigint | undefined): bigint | undefined {
  const count = Math.floor(Number(value ?? NaN));
  return count >= 0 && count < 2 ** 64 ? BigInt(count) : undefined;
}
