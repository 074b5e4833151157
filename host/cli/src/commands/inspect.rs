//! `chanbox inspect`: prints the permissions that a connector requests, without running it.

use std::path::Path;

use anyhow::Result;
use chanbox::{
    Escaped,
    config::{ConnectorSource, review},
    sandbox::{Connector, Flag, GrantSummary, Permissions},
};
use serde_json::json;

use crate::output::{self, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm file, or the name of a bundled connector
    connector: ConnectorSource,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let connector = args.connector.read(Path::new(""))?;
    if !args.json {
        return print_permissions(&connector);
    }
    let manifest = connector.manifest();
    Ok(output::print_json(&json!({
        "name": manifest.name,
        "version": manifest.version,
        "description": manifest.description,
        "source": manifest.source,
        "sha256": connector.sha256().to_string(),
        "config": manifest.config,
        "summary": GrantSummary::from_manifest(manifest),
        "flags": manifest.list_flags(),
        "is_bundled": review::is_bundled(&connector),
        "permissions": Permissions::from_manifest(manifest),
    }))?)
}

pub fn print_permissions(connector: &Connector) -> Result<()> {
    let manifest = connector.manifest();
    print_line!("{} {}: {}", manifest.name, Escaped::new(&manifest.version), Escaped::new(&manifest.description))?;
    if !manifest.source.is_empty() {
        print_line!("source (unverified): {}", Escaped::new(&manifest.source))?;
    }
    print_line!("sha256 {}\n", connector.sha256())?;
    print_line!("{}", GrantSummary::from_manifest(manifest).to_string().trim_end())?;
    let flags = manifest.list_flags();
    print_flags(&flags)?;
    if !flags.is_empty() && review::is_bundled(connector) {
        print_line!("  This connector is part of chanbox, so these need no --accept.")?;
    }
    Ok(print_line!("\n{}", output::escape_lines(&Permissions::from_manifest(manifest).to_string()))?)
}

pub fn print_flags(flags: &[Flag]) -> Result<()> {
    print_line!("Flags{}", if flags.is_empty() { ": none" } else { "" })?;
    Ok(flags.iter().try_for_each(|flag| print_line!("  {flag}"))?)
}
