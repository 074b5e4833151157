//! `chanbox backup`: writes a consistent copy of the database.

use std::path::PathBuf;

use anyhow::Result;
use chanbox::Store;

use super::ConfigPath;
use crate::output::print_line;

#[derive(clap::Args)]
pub struct Args {
    /// The output path, which must not exist
    #[arg(value_name = "FILE")]
    output_path: PathBuf,
    #[command(flatten)]
    config: ConfigPath,
}

pub async fn run(args: Args) -> Result<()> {
    let database = args.config.load_config()?.database;
    Store::attach(&database)?.write_backup(&args.output_path).await?;
    Ok(print_line!("Copied {} to {}.", database.display(), args.output_path.display())?)
}
