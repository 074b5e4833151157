//! `builtin.tui`, the channel of the terminal interface.

use super::{Journal, channel::LocalChannel};
use crate::contract::{ContentCapabilities, ReceiveCapabilities, ReceiveVia, RenderCapabilities, SendCapabilities};

impl LocalChannel {
    /// `builtin.tui`, which accepts only text. A send with any attachment is rejected whole.
    pub fn tui(journal: Journal) -> Self {
        let content = ContentCapabilities {
            receive: Some(ReceiveCapabilities { via: ReceiveVia::Host, text: true, ..Default::default() }),
            send: Some(SendCapabilities { text: true, ..Default::default() }),
            render: Some(RenderCapabilities { text: true, ..Default::default() }),
        };
        let name = "builtin.tui".parse().expect("the name is valid");
        Self::new(name, "The operator's terminal. It takes text, and no attachment of any type", content, journal)
    }
}
