//! `builtin.web`, the channel of the browser console.

use std::num::NonZeroU64;

use super::{Journal, channel::LocalChannel};
use crate::{
    contract::{
        BROWSER_TYPES, ContentCapabilities, INPUT_TYPES, Playback, ReceiveCapabilities, ReceiveVia, RenderCapabilities,
        SendCapabilities, check_container,
    },
    util::{
        MAX_INPUT_FILE_BYTES, MAX_INPUT_FILES, MAX_OUTBOUND_FILE_BYTES, MAX_OUTBOUND_FILES, MAX_OUTBOUND_TOTAL_BYTES,
    },
};

impl LocalChannel {
    /// `builtin.web`, which delivers text, images, audio and video.
    ///
    /// The operator may upload those of `input_types` that are among [`INPUT_TYPES`]. Pass the agent's
    /// [own](crate::Agent::input_types).
    pub fn web(journal: Journal, input_types: &[String]) -> Self {
        let browser_types = BROWSER_TYPES.map(String::from).to_vec();
        let readable = INPUT_TYPES.map(String::from).into_iter().filter(|media_type| input_types.contains(media_type));
        let content = ContentCapabilities {
            receive: Some(ReceiveCapabilities {
                via: ReceiveVia::Host,
                text: true,
                file_media_types: readable.collect(),
                max_files: NonZeroU64::new(MAX_INPUT_FILES as u64),
                max_file_bytes: NonZeroU64::new(MAX_INPUT_FILE_BYTES),
                max_total_bytes: None,
            }),
            send: Some(SendCapabilities {
                text: true,
                file_media_types: browser_types.clone(),
                max_files: NonZeroU64::new(MAX_OUTBOUND_FILES as u64),
                max_file_bytes: NonZeroU64::new(MAX_OUTBOUND_FILE_BYTES),
                max_total_bytes: NonZeroU64::new(MAX_OUTBOUND_TOTAL_BYTES),
            }),
            render: Some(RenderCapabilities {
                text: true,
                file_media_types: browser_types,
                playback: Playback::BrowserDependent,
            }),
        };
        let name = "builtin.web".parse().expect("the name is valid");
        Self::new(name, "The operator's console in a browser", content, journal).with_file_check(check_container)
    }
}
