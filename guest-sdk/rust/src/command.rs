use crate::Command;

/// The name and description of each host command that belongs in a platform's command menu. `pair` is omitted, because
/// an admitted sender has no use for it.
pub const HOST_COMMANDS: [(&str, &str); 6] = [
    ("new", "Start a new session"),
    ("stop", "Stop the current reply"),
    ("sessions", "List this chat's sessions"),
    ("session", "Show or switch the session"),
    ("compact", "Summarize the session's history"),
    ("help", "List the commands"),
];

impl Command {
    /// Parses `text` such as `/session work`, where `prefix` is the platform's command prefix.
    pub fn parse(text: &str, prefix: char) -> Option<Self> {
        let rest = text.strip_prefix(prefix)?;
        let (name, arguments) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let is_valid_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        is_valid_name.then(|| Self { name: name.to_ascii_lowercase(), arguments: arguments.trim().to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_lowercases_name_and_trims_arguments() {
        let command = Command::parse("/Session  my work\n", '/').unwrap();
        assert_eq!((&*command.name, &*command.arguments), ("session", "my work"));
    }

    #[test]
    fn parse_rejects_paths_and_ordinary_text() {
        for text in ["/etc/hosts is missing", "/", "/ new", "say /new"] {
            assert_eq!(Command::parse(text, '/'), None, "{text}");
        }
    }
}
