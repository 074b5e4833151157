// The host provides the contract's interfaces, so they are not bundled.
export default { external: [/^chanbox:/] };
