//! `chanbox new`: creates a connector project from a template.

use anyhow::Result;
use chanbox::ChannelName;
use chanbox_toolchain::{Language, Project};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::output::print_line;

#[derive(clap::Args)]
pub struct Args {
    /// The connector's name, and the directory to create
    name: ChannelName,
    /// The connector's language
    #[arg(long, value_parser = PossibleValuesParser::new(Language::ALL.map(Language::name)).try_map(|name| name.parse::<Language>()))]
    lang: Language,
}

pub fn run(Args { name, lang }: Args) -> Result<()> {
    Project::new(name.as_str()).create(&name, lang)?;
    print_line!("Wrote a connector for an example service. Its source is {name}/{}.\n", lang.main_source_path())?;
    Ok(print_line!("  chanbox build {name}\n  chanbox check {name}/connector.wasm")?)
}
