//! Makes each part of a split message valid on its own.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use super::{OPTIONS, Styled};
use crate::{Format, Outbound};

const MAX_REPEATED_HEADER_BYTES: usize = 500;

impl Outbound {
    /// Returns the text parts, closing and reopening each Markdown code block that spans a part boundary, and
    /// repeating the header of each table that does.
    ///
    /// This can add two fences and a language name, or a header of up to 500 bytes, to a part. If the platform accepts
    /// Markdown directly, the manifest's `parts.size` must allow for them.
    pub fn fenced_parts(&self) -> Vec<String> {
        repair_parts(&self.parts, self.format)
    }

    /// Returns the parsed text parts, omitting blank ones, which platforms reject.
    ///
    /// Conversion can lengthen Markdown, as when a list is indented with tabs. A part that `fits` rejects even with
    /// unpadded tables is returned as unconverted plain text.
    pub fn styled_parts(&self, fits: impl Fn(&str) -> bool) -> Vec<Styled> {
        self.merge_styled_parts(|_| false, |styled| fits(&styled.text)).into_iter().map(|(styled, _)| styled).collect()
    }

    /// Like [`styled_parts`](Self::styled_parts), for a manifest whose `parts.size` is less than one message. Adjacent
    /// parts are merged while `can_merge` accepts their concatenated source.
    ///
    /// Each message is paired with its number of non-blank parts, for [`deliver_merged`](crate::deliver_merged).
    pub fn merge_styled_parts(
        &self,
        can_merge: impl Fn(&str) -> bool,
        fits: impl Fn(&Styled) -> bool,
    ) -> Vec<(Styled, usize)> {
        let mut sources = Vec::<String>::new();
        let mut part_counts = Vec::<usize>::new();
        for part in &self.parts {
            let part_count = usize::from(!part.trim().is_empty());
            if let Some(source) = sources.last_mut()
                && let Some(last_count) = part_counts.last_mut()
                && can_merge(&format!("{source}{part}"))
            {
                source.push_str(part);
                *last_count += part_count;
            } else {
                sources.push(part.clone());
                part_counts.push(part_count);
            }
        }
        let messages = repair_parts(&sources, self.format).into_iter().zip(&sources).map(|(repaired, source)| {
            Styled::parse_within(&repaired, self.format, |styled| styled.text == *source || fits(styled))
                .unwrap_or_else(|| Styled::plain(source))
        });
        messages.zip(part_counts).filter(|(styled, _)| !styled.text.trim().is_empty()).collect()
    }
}

fn repair_parts(parts: &[String], format: Format) -> Vec<String> {
    if format == Format::Markdown && parts.len() > 1 {
        repair_fences(&repeat_table_headers(parts))
    } else {
        parts.to_vec()
    }
}

/// Prefixes each part that starts at a table row with that table's header, without which it would not parse as a table.
fn repeat_table_headers(parts: &[String]) -> Vec<String> {
    let source = parts.concat();
    let tables = Parser::new_ext(&source, OPTIONS).into_offset_iter().filter_map(|(event, range)| {
        let Event::Start(Tag::Table(_)) = event else { return None };
        let header_length: usize = source[range.clone()].split_inclusive('\n').take(2).map(str::len).sum();
        let body_start = range.start + header_length;
        (header_length <= MAX_REPEATED_HEADER_BYTES).then(|| (body_start..range.end, &source[range.start..body_start]))
    });
    let tables: Vec<_> = tables.collect();
    let mut offset = 0;
    let parts = parts.iter().map(|part| {
        let table = tables.iter().find(|(body, _)| body.contains(&offset) && source[..offset].ends_with('\n'));
        offset += part.len();
        format!("{}{part}", table.map_or("", |(_, header)| header))
    });
    parts.collect()
}

fn repair_fences(parts: &[String]) -> Vec<String> {
    let source = parts.concat();
    let code_blocks = Parser::new_ext(&source, OPTIONS).into_offset_iter().filter_map(|(event, range)| {
        let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) = event else { return None };
        let opening_fence = source[range.clone()].lines().next()?;
        Some((range.start + opening_fence.len() + 1..range.end, opening_fence))
    });
    let code_blocks: Vec<_> = code_blocks.collect();
    let find_opening_fence = |offset: usize| {
        code_blocks.iter().find(|(body, _)| body.contains(&offset)).map(|&(_, opening_fence)| opening_fence)
    };

    let mut offset = 0;
    let parts = parts.iter().map(|part| {
        let mut fenced =
            find_opening_fence(offset).map_or_else(|| part.clone(), |opening_fence| format!("{opening_fence}\n{part}"));
        offset += part.len();
        if let Some(opening_fence) = find_opening_fence(offset) {
            fenced.extend((!part.ends_with('\n')).then_some('\n'));
            fenced.extend(opening_fence.chars().take_while(|&character| opening_fence.starts_with(character)));
        }
        fenced
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_table_repeats_its_header() {
        let parts = ["x\n\na|b\n-|-\n1|2\n", "3|4\n\n", "y"].map(String::from);
        assert_eq!(repeat_table_headers(&parts), ["x\n\na|b\n-|-\n1|2\n", "a|b\n-|-\n3|4\n\n", "y"]);
    }

    #[test]
    fn split_code_block_is_closed_and_reopened() {
        let parts = ["a\n\n````py\none\n", "two ", "three\n````\n", "b"].map(String::from);
        assert_eq!(
            repair_fences(&parts),
            ["a\n\n````py\none\n````", "````py\ntwo \n````", "````py\nthree\n````\n", "b"]
        );
    }
}
