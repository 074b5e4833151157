//! The command menu, which clients show when a user types `/`.

use std::time::Duration;

use chanbox_guest::{Result, scratch};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{Telegram, api};

/// The menu is optional, so it must not delay polling for long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const ATTEMPTED_KEY: &str = "menu-attempted";

impl Telegram {
    /// Publishes `command_menu`, unless the bot already has a menu, which its owner may have written. Makes one attempt
    /// for each start of the channel.
    pub fn publish_command_menu(&self) -> Result<()> {
        if self.command_menu.is_empty() || scratch::get(ATTEMPTED_KEY).is_some() {
            return Ok(());
        }
        scratch::set(ATTEMPTED_KEY, "")?;
        let response = self.build_request("getMyCommands").json(&json!({})).timeout(REQUEST_TIMEOUT).send()?;
        if api::parse_result::<Vec<IgnoredAny>>(&response)?.is_empty() {
            let request = self.build_request("setMyCommands").form(&[("commands", &self.command_menu)]);
            api::send_effect_request::<bool>(request.timeout(REQUEST_TIMEOUT))?;
        }
        Ok(())
    }
}
