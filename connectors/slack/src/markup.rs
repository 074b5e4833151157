//! Slack's text encoding: entities for `&`, `<` and `>`, and `<...>` references.

/// Escapes `text` so that it cannot contain a mention, and truncates it to `max_bytes`.
pub fn escape_text(text: &str, max_bytes: usize) -> String {
    let mut escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    if escaped.len() > max_bytes {
        escaped.truncate(escaped.floor_char_boundary(max_bytes - "…".len()));
        let partial_entity_start = escaped.rfind('&').filter(|&start| !escaped[start..].contains(';'));
        escaped.truncate(partial_entity_start.unwrap_or(escaped.len()));
        escaped.push('…');
    }
    escaped
}

/// Decodes entities and references, appending each link's URL to its label.
pub fn decode_text(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('>') {
            Some((content, after)) => plain.extend([&decode_reference(content), after]),
            None => plain.extend(["<", piece]),
        }
    }
    plain.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

fn decode_reference(content: &str) -> String {
    let (target, label) = content.split_once('|').unwrap_or((content, ""));
    match (target.chars().next(), label) {
        (Some('!'), "") => target.replacen('!', "@", 1),
        (_, "") => target.to_owned(),
        (Some('!'), _) => label.to_owned(),
        (Some(sigil @ ('@' | '#')), _) => format!("{sigil}{label} ({})", &target[1..]),
        // Slack autolinked a URL that was typed without a scheme.
        _ if target.split_once(':').is_some_and(|(_, rest)| rest.trim_start_matches('/') == label) => label.to_owned(),
        _ if target == label => label.to_owned(),
        _ => format!("{label} ({target})"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_and_entities_are_decoded_once() {
        let text =
            "<@U1> <#C1|general> <!here> <http://a.example|a.example> <https://b.example?c&amp;d|b> &amp;lt; 1 &lt; 2";
        assert_eq!(decode_text(text), "@U1 #general (C1) @here a.example b (https://b.example?c&d) &lt; 1 < 2");
    }

    #[test]
    fn truncation_never_splits_an_entity() {
        assert_eq!(escape_text("<!channel>", 100), "&lt;!channel&gt;");
        assert_eq!(escape_text("a&&&", 12), "a&amp;…");
    }
}
