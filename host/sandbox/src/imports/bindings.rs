//! The bindings that wasmtime generates from `wit/`. The sibling modules implement them.

wasmtime::component::bindgen!({
    path: "wit",
    world: "connector",
    imports: {
        "chanbox:connector/inbox.receive": async | trappable,
        "chanbox:connector/http": async | trappable,
        "chanbox:connector/websocket": async | trappable,
        default: trappable,
    },
    exports: { default: async },
    with: { "chanbox:connector/websocket.socket": crate::gate::Socket },
});

pub(crate) use self::{chanbox::connector as imported, exports::chanbox::connector as exported};
