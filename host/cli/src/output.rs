//! Command output as tables or JSON. Both escape control characters, to prevent terminal injection.

use std::{
    fmt::Write as _,
    io::{self, Write},
    time::SystemTime,
};

use chanbox::{Escaped, is_displayable};
use serde::Serialize;

const MAX_CELL_CHARS: usize = 80;

/// Like `println!`, but a closed pipe is an error and not a panic.
macro_rules! print_line {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($format)*)
    }};
}
pub(crate) use print_line;

/// Prints a value as one line of JSON.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print_line!("{}", escape_json(&serde_json::to_string(value)?))
}

/// Escapes non-displayable characters that JSON leaves unescaped, such as C1 controls and bidirectional overrides.
/// The encoded value is unchanged.
pub fn escape_json(compact_json: &str) -> String {
    let mut escaped = String::with_capacity(compact_json.len());
    for character in compact_json.chars() {
        if is_displayable(character) {
            escaped.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        }
    }
    escaped
}

/// Prints aligned columns. Cells longer than [`MAX_CELL_CHARS`] are truncated.
pub fn print_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| Escaped::truncated(&cell, MAX_CELL_CHARS).to_string()));
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let mut stdout = io::stdout().lock();
    for row in rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(stdout, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Escapes the control characters in `text`, except line breaks.
pub fn escape_lines(text: &str) -> String {
    text.lines().map(|line| Escaped::new(line).to_string()).collect::<Vec<_>>().join("\n")
}

/// Formats `time` as RFC 3339 in UTC, to the second.
pub fn format_time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Returns the serialized name of an enum variant.
pub fn format_variant(variant: impl Serialize) -> String {
    std::fmt::from_fn(|f| variant.serialize(f)).to_string()
}

/// Prompts with `question`, and returns true only for `y` or `yes`. End of input returns false.
pub fn prompt_for_confirmation(question: &str) -> io::Result<bool> {
    write!(io::stdout(), "\n{question} [y/N] ")?;
    io::stdout().flush()?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_json_preserves_the_value() {
        let text = "é\u{9b}2J\u{202e}\u{e0041}\n";
        let escaped = escape_json(&serde_json::to_string(text).unwrap());
        assert!(escaped.chars().all(is_displayable), "{escaped}");
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), text);
    }
}
