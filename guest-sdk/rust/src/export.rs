//! Support code for the expansion of [`export!`](crate::export!).

use std::marker::PhantomData;

use crate::{
    Action, ActivityState, Attachment, Connection, Connector, Delivery, Entry, ExecutionEvent, File, Outbound,
    WebhookRequest,
    bindings::{chanbox::connector::types, exports::chanbox::connector as world},
    host,
};

/// Exports a [`Connector`], and embeds the `connector.toml` in the directory of the crate's `Cargo.toml`.
#[macro_export]
macro_rules! export {
    ($connector:ty) => {
        const _: () = {
            type Exported = $crate::export::Exported<$connector>;
    $crate::bindings::export_world!(Exported with_types_in $crate::bindings);

            #[cfg(target_arch = "wasm32")]
            const TOML: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/connector.toml"));

            #[cfg(target_arch = "wasm32")]
            #[unsafe(link_section = "chanbox-manifest")]
            static MANIFEST: [u8; TOML.len()] = *TOML.first_chunk().unwrap();
        };
    };
}

/// Implements the generated traits for a connector.
pub struct Exported<C>(PhantomData<C>);

type ExportResult<T> = Result<T, types::Error>;

fn call_connector<C: Connector, T>(method: impl FnOnce(&C) -> crate::Result<T>) -> ExportResult<T> {
    Ok(method(&host::config()?)?)
}

impl<C: Connector> world::lifecycle::Guest for Exported<C> {
    fn open() -> ExportResult<Connection> {
        call_connector(C::open)
    }

    fn close() -> ExportResult<()> {
        call_connector(C::close)
    }
}

impl<C: Connector> world::listener::Guest for Exported<C> {
    fn listen(cursor: Option<String>) -> ExportResult<()> {
        call_connector(|connector: &C| connector.listen(cursor))
    }
}

impl<C: Connector> world::sender::Guest for Exported<C> {
    fn send(message: Outbound) -> ExportResult<Delivery> {
        call_connector(|connector: &C| connector.send(&message))
    }
}

impl<C: Connector> world::actions::Guest for Exported<C> {
    fn action(name: String, arguments: String) -> ExportResult<String> {
        call_connector(|connector: &C| Ok(connector.action(&Action { name, arguments })?.to_string()))
    }
}

impl<C: Connector> world::notices::Guest for Exported<C> {
    fn on_event(event: ExecutionEvent) -> ExportResult<()> {
        call_connector(|connector: &C| connector.on_event(&event))
    }
}

impl<C: Connector> world::indicator::Guest for Exported<C> {
    fn activity(state: ActivityState) -> ExportResult<()> {
        call_connector(|connector: &C| connector.activity(&state))
    }
}

impl<C: Connector> world::attachments::Guest for Exported<C> {
    fn fetch_attachment(attachment: Attachment) -> ExportResult<File> {
        call_connector(|connector: &C| connector.fetch_attachment(&attachment))
    }
}

impl<C: Connector> world::webhooks::Guest for Exported<C> {
    fn webhook(request: WebhookRequest) -> ExportResult<Vec<Entry>> {
        call_connector(|connector: &C| connector.webhook(&request))
    }
}

impl<C: Connector> world::drafts::Guest for Exported<C> {
    fn update_draft(draft: Outbound) -> ExportResult<()> {
        call_connector(|connector: &C| connector.update_draft(&draft))
    }

    fn delete_draft(draft: Outbound) -> ExportResult<()> {
        call_connector(|connector: &C| connector.delete_draft(&draft))
    }
}
