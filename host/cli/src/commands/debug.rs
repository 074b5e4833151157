//! `chanbox debug`: diagnostic tools.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

use anyhow::{Context, Result};
use chanbox::{CredentialGuard, JsonObject, Summary};

use crate::output::escape_json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read tool arguments as JSON Lines, and print the sanitized summary that a notice would contain
    Sanitize,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Sanitize => sanitize_stdin(),
    }
}

fn sanitize_stdin() -> Result<()> {
    let guard = CredentialGuard::default();
    let mut input = BufReader::new(io::stdin());
    let mut output = BufWriter::new(io::stdout().lock());
    let mut line = String::new();
    for line_number in 1_u64.. {
        // Flush before blocking: interactive input gets immediate output, and writes for a file stay batched.
        if input.buffer().is_empty() {
            output.flush()?;
        }
        line.clear();
        if input.read_line(&mut line).with_context(|| format!("cannot read line {line_number}"))? == 0 {
            break;
        }
        let json = line.trim_start_matches('\u{feff}').trim();
        if !json.is_empty() {
            let arguments: JsonObject =
                serde_json::from_str(json).with_context(|| format!("line {line_number} is not a JSON object"))?;
            writeln!(output, "{}", escape_json(&serde_json::to_string(&Summary::new(&arguments, &guard))?))?;
        }
    }
    Ok(())
}
