//! `chanbox init`: writes a new config.

use std::{fs::File, io::Write, path::Path};

use anyhow::{Context, Result, bail};
use chanbox::{
    ChannelName, Escaped,
    agent::{Api, is_loopback_url},
    bundled,
    config::{ConnectorSource, DEFAULT_WEBHOOK_ADDRESS, edit},
    server::webhook::PATH_PREFIX,
};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::ConfigPath;
use crate::output::print_line;

pub const DEFAULT_BASE_URL: &str = "https://api.openai.com/v1";
const ANTHROPIC_BASE_URL: &str = "https://api.anthropic.com/v1";
const ANTHROPIC_KEY_VARIABLE: &str = "ANTHROPIC_API_KEY";
const OTHER_KEY_VARIABLE: &str = "MODEL_API_KEY";

#[derive(clap::Args)]
pub struct Args {
    /// A bundled connector
    #[arg(default_value = bundled::NAMES[0], value_parser = PossibleValuesParser::new(bundled::NAMES))]
    name: String,
    /// The model that answers. Without one, the agent repeats each message
    #[arg(long)]
    model: Option<String>,
    /// The model's server. Defaults to OpenAI, or to Anthropic with `--api messages`
    #[arg(long, value_name = "URL", requires = "model")]
    base_url: Option<String>,
    /// The server's protocol. Defaults to `responses` for OpenAI, `messages` for Anthropic, otherwise `chat`
    #[arg(
        long,
        requires = "model",
        value_parser = PossibleValuesParser::new(Api::ALL.map(Api::as_str)).try_map(|name| name.parse::<Api>())
    )]
    api: Option<Api>,
    #[command(flatten)]
    config: ConfigPath,
}

pub fn run(args: Args) -> Result<()> {
    let path = &args.config.path;
    if path.exists() {
        bail!("{} already exists; add a channel to it with `chanbox add {}`", path.display(), args.name);
    }
    let name: ChannelName = args.name.parse()?;
    let agent = select_agent(&args);
    let source = ConnectorSource::Bundled(args.name.clone());
    let mut added = edit::add_channel(&edit::build_initial_config(agent), &name, &source, &source.read(Path::new(""))?);
    if agent.model.is_some() {
        added.variables.extend(agent.key_variable.map(String::from));
    }
    File::create_new(path)
        .and_then(|mut file| file.write_all(added.text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))?;
    print_line!("Wrote {}.", path.display())?;
    print_next_steps(&name, &added)
}

fn select_agent(args: &Args) -> edit::InitialAgent<'_> {
    let default_base_url = if args.api == Some(Api::Messages) { ANTHROPIC_BASE_URL } else { DEFAULT_BASE_URL };
    let base_url = args.base_url.as_deref().unwrap_or(default_base_url);
    // A variable for one vendor's key is usually set already, and that key must not go to another server.
    let key_variable = match Api::infer_from_url(base_url) {
        _ if is_loopback_url(base_url) => None,
        Api::Responses => Some(edit::MODEL_KEY_VARIABLE),
        Api::Messages => Some(ANTHROPIC_KEY_VARIABLE),
        _ => Some(OTHER_KEY_VARIABLE),
    };
    edit::InitialAgent { base_url, api: args.api.map(Api::as_str), model: args.model.as_deref(), key_variable }
}

pub fn print_next_steps(name: &ChannelName, added: &edit::AddedChannel) -> Result<()> {
    let exports = added.variables.iter().map(|variable| format!("export {variable}=..."));
    let settings = added
        .unset_fields
        .iter()
        .map(|field| format!("Set `{}` in the config of channel `{name}`.", Escaped::new(field)));
    let webhook = added.receives_webhooks.then(|| {
        format!(
            "Have the service post to {PATH_PREFIX}{name} at `webhook_address`, by default {DEFAULT_WEBHOOK_ADDRESS}."
        )
    });
    let final_steps = if added.supports_pairing {
        [
            "Start `chanbox run`. Its log gives a `/pair CODE` command, and `chanbox pair` prints another.".to_owned(),
            "Send that command to the bot.".to_owned(),
        ]
    } else {
        [
            "Start `chanbox run` and send a message. `chanbox senders list` then shows your sender id.".to_owned(),
            format!("Admit it with `chanbox senders allow {name} ID`, and send another message."),
        ]
    };
    print_line!("\nNext:")?;
    for (index, step) in settings.chain(exports).chain(webhook).chain(final_steps).enumerate() {
        print_line!("  {}. {step}", index + 1)?;
    }
    Ok(())
}
