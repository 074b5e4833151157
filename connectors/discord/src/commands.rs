//! Registers the host's commands as slash commands. They are created one at a time, because a bulk overwrite would delete
//! the application's other commands.

use chanbox_guest::{HOST_COMMANDS, Result, http};
use serde::Deserialize;
use serde_json::json;

use crate::api;

/// Discord's client opens its command menu for any text that starts with a slash, so `pair` is registered too.
const PAIR_COMMAND: (&str, &str) = ("pair", "Get access with a pairing code");

const STRING_OPTION: u8 = 3;
/// Servers, and direct messages with the bot.
const CONTEXTS: [u8; 2] = [0, 1];

/// One request of the registration.
pub enum Task {
    GetApplication,
    ListCommands { path: String },
    CreateCommand { path: String, name: &'static str, description: &'static str },
}

#[derive(Deserialize)]
struct RegisteredCommand {
    name: String,
}

pub fn is_host_command(name: &str) -> bool {
    iter_commands().any(|(host_name, _)| host_name == name)
}

fn iter_commands() -> impl Iterator<Item = (&'static str, &'static str)> {
    [PAIR_COMMAND].into_iter().chain(HOST_COMMANDS)
}

/// Executes `task`, and returns the tasks that follow from it.
pub fn execute_task(task: &Task) -> Result<Vec<Task>> {
    match task {
        Task::GetApplication => {
            let path = format!("/applications/{}/commands", http::segment(&api::fetch_application()?.id));
            Ok(vec![Task::ListCommands { path }])
        }
        Task::ListCommands { path } => {
            let request = api::build_request("GET", path).timeout(api::LISTENER_REQUEST_TIMEOUT);
            let registered: Vec<RegisteredCommand> = api::send_request(request)?.json()?;
            let missing = iter_commands().filter(|(name, _)| registered.iter().all(|command| command.name != *name));
            Ok(missing
                .map(|(name, description)| Task::CreateCommand { path: path.clone(), name, description })
                .collect())
        }
        Task::CreateCommand { path, name, description } => {
            let mut body = json!({ "name": name, "description": description, "contexts": CONTEXTS });
            if let Some((option_name, description, is_required)) = get_option(name) {
                body["options"] = json!([
                    { "type": STRING_OPTION, "name": option_name, "description": description, "required": is_required },
                ]);
            }
            api::send_request(api::build_request("POST", path).json(&body).timeout(api::LISTENER_REQUEST_TIMEOUT))?;
            Ok(Vec::new())
        }
    }
}

/// Returns the name and description of the argument of `command_name`, and whether it is required.
fn get_option(command_name: &str) -> Option<(&'static str, &'static str, bool)> {
    match command_name {
        "new" => Some(("title", "The new session's title", false)),
        "session" => Some(("name", "The id or title of the session to switch to", false)),
        "pair" => Some(("code", "The code from the bot's operator", true)),
        _ => None,
    }
}
