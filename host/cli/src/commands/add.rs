//! `chanbox add`: shows the permissions that a connector requests and, on approval, pins it in the config.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use chanbox::{
    ChannelName, Config,
    config::{ChannelConfig, ConnectorSource, edit, review},
    sandbox::{Connector, Flag, Sandbox},
};

use super::{ConfigPath, init, inspect};
use crate::output::{self, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm file, or the name of a bundled connector
    connector: ConnectorSource,
    /// The channel to add or upgrade [default: the connector's name]
    #[arg(long)]
    name: Option<ChannelName>,
    /// Approve without a confirmation prompt. Each flag of the grant also needs --accept
    #[arg(long, short)]
    yes: bool,
    /// Accept the flag with this name, as `add` and `inspect` print it. May be repeated
    #[arg(long, value_name = "FLAG", requires = "yes")]
    accept: Vec<String>,
    #[command(flatten)]
    config: ConfigPath,
}

pub async fn run(args: Args) -> Result<()> {
    let path = &args.config.path;
    let text = read_config_or_template(path)?;
    let config = Config::parse(&text, path)?;
    let connector = args.connector.read(Path::new(""))?;
    let name = match &args.name {
        Some(name) => name.clone(),
        None => connector.manifest().name.as_str().parse()?,
    };
    let source = match args.connector {
        ConnectorSource::File(_) => ConnectorSource::File(build_install_path(&name, &connector)),
        bundled @ ConnectorSource::Bundled(_) => bundled,
    };

    let existing = config.channels.get(&name);
    let approved = existing.and_then(|channel| channel.read_approved_connector(config.directory()).ok());
    if approved.as_ref().is_some_and(|approved| approved.sha256() == connector.sha256()) {
        return Ok(print_line!("Channel `{name}` already has this connector. To add a second channel, pass --name.")?);
    }
    // The manifest's name is untrusted, so it must not silently select a channel and inherit its secrets.
    if existing.is_some() && args.yes && args.name.is_none() {
        bail!(
            "this would replace the connector of channel `{name}`; to confirm without a prompt, also pass --name {name}"
        );
    }
    Sandbox::default().validate_connector(&connector).await?;
    inspect::print_permissions(&connector)?;
    let added = existing.is_none().then(|| edit::add_channel(&text, &name, &source, &connector));
    let edited = match &added {
        Some(added) => added.text.clone(),
        None => edit::replace_connector(&text, path, &name, &source, &connector)?,
    };
    Config::parse(&edited, path).context("cannot add the channel to this config; add its table manually")?;
    let mut flags = review::list_required_flags(&connector);
    if let Some(channel) = existing {
        print_upgrade(&name, channel, approved.as_ref(), &connector)?;
        flags.extend(
            connector.manifest().list_upgrade_flags(approved.as_ref().map(Connector::manifest), &channel.config),
        );
    }
    // The summary has scrolled past, so the flags are repeated next to the decision.
    if !flags.is_empty() {
        print_line!()?;
        inspect::print_flags(&flags)?;
    }
    if args.yes {
        check_flags(&flags, &args.accept)?;
    } else if !output::prompt_for_confirmation(&format!("Grant these permissions to channel `{name}`?"))? {
        bail!("not approved, so the config is unchanged; to approve without a prompt, pass --yes");
    }

    if read_config_or_template(path)? != text {
        bail!("{} was modified concurrently, so no change was written; try again", path.display());
    }
    if let ConnectorSource::File(install_path) = &source {
        replace_file(&config.directory().join(install_path), connector.bytes())?;
    }
    replace_file(&config.path, edited.as_bytes())?;
    print_line!("\nChannel `{name}` in {} now uses {source}.", path.display())?;
    match added {
        Some(added) => init::print_next_steps(&name, &added),
        None => Ok(print_line!("Restart a running host to use it, or send it SIGHUP.")?),
    }
}

fn check_flags(flags: &[Flag], accepted_names: &[String]) -> Result<()> {
    let names = review::list_unaccepted_names(flags, accepted_names);
    if !names.is_empty() {
        let options: String = names.iter().map(|name| format!(" --accept '{}'", name.replace('\'', r"'\''"))).collect();
        bail!("--yes does not approve a flagged grant, so the config is unchanged; to accept the flags, add{options}");
    }
    Ok(())
}

fn read_config_or_template(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(edit::build_initial_config(edit::InitialAgent {
            base_url: init::DEFAULT_BASE_URL,
            api: None,
            model: None,
            key_variable: Some(edit::MODEL_KEY_VARIABLE),
        })),
        result => result.with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Returns the path for a copy of the approved connector, which is kept to compare later versions against.
fn build_install_path(name: &ChannelName, connector: &Connector) -> PathBuf {
    format!("connectors/{name}-{:.12}.wasm", connector.sha256().to_string()).into()
}

fn print_upgrade(name: &ChannelName, channel: &ChannelConfig, old: Option<&Connector>, new: &Connector) -> Result<()> {
    print_line!("\nThis REPLACES {} in channel `{name}`, and inherits its settings and secrets.", channel.connector)?;
    let Some(old) = old else {
        return Ok(print_line!("There is no approved file to compare it with, so review all of the above.")?);
    };
    let changes = new.manifest().list_changes(old.manifest());
    print_line!("Changes since version {}:", chanbox::Escaped::new(&old.manifest().version))?;
    if changes.is_empty() {
        print_line!("The manifest is unchanged; only the code differs.")?;
    }
    Ok(changes.iter().try_for_each(|change| print_line!("{change}"))?)
}

fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    edit::replace_file(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}
