//! `chanbox build`: compiles a connector project into `connector.wasm`.

use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use chanbox_toolchain::Project;

use crate::output::print_line;

#[derive(clap::Args)]
pub struct Args {
    /// The project directory, which contains connector.toml
    #[arg(value_name = "DIR", default_value = ".")]
    directory: PathBuf,
    /// Skip compiling, and use this component or core module
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let project = Project::new(args.directory);
    let connector = match args.from {
        Some(wasm) => project.build_from(&wasm)?,
        None => project.build()?,
    };
    let size = ByteSize(connector.bytes().len() as u64);
    Ok(print_line!("Wrote {} ({size})\nsha256 {}", project.output_path().display(), connector.sha256())?)
}
