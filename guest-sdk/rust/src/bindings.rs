//! Bindings generated from `wit/`. Connectors use the rest of this crate instead.
#![allow(missing_docs, clippy::all)]

wit_bindgen::generate!({
    world: "connector",
    pub_export_macro: true,
    export_macro_name: "export_world",
    additional_derives: [PartialEq],
    additional_type_attributes: {
        "chanbox:connector/types@1.1.0/attachment": [#[derive(Default)]],
        "chanbox:connector/types@1.1.0/command": [#[derive(Default)]],
        "chanbox:connector/types@1.1.0/message": [#[derive(Default)]],
        "chanbox:connector/types@1.1.0/decision": [#[derive(Default)]],
        "chanbox:connector/types@1.1.0/reject": [#[derive(Default)]],
        "chanbox:connector/types@1.1.0/file": [#[derive(Default)]],
        "chanbox:connector/types@1.1.0/delivery": [#[derive(Default)]],
        "chanbox:connector/types@1.1.0/connection": [#[derive(Default)]],
        "chanbox:connector/types@1.1.0/format": [
            #[derive(Default, serde::Deserialize)]
            #[serde(rename_all = "lowercase")]
        ],
    },
    additional_member_attributes: {
        "chanbox:connector/types@1.1.0/format.plain": [#[default]],
    },
});
