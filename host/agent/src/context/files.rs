//! Selects the files to omit from a request.

use chanbox_core::{History, Part, RowId, Turn};

/// For each kind of file, the last row whose files of that kind are omitted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct FileFilter {
    pub last_document_row: Option<RowId>,
    pub last_image_row: Option<RowId>,
}

impl FileFilter {
    pub fn omits_part(&self, row: RowId, part: &Part) -> bool {
        match part {
            Part::Text(_) => false,
            Part::Image(_) => Some(row) <= self.last_image_row,
            Part::Document(_) => Some(row) <= self.last_document_row,
        }
    }

    /// Returns the filter that also omits documents up to `document_row` and images up to `image_row`.
    pub fn extend_to(self, document_row: Option<RowId>, image_row: Option<RowId>) -> Self {
        Self {
            last_document_row: self.last_document_row.max(document_row),
            last_image_row: self.last_image_row.max(image_row),
        }
    }

    /// Returns the filters to try after a rejection, those that omit the least first. No two omit the same files.
    ///
    /// An error rarely identifies the file, and a server may accept images and reject PDFs, or the reverse.
    pub fn list_fallbacks(self, history: &History) -> Vec<Self> {
        let Some(input) = find_latest_input(history) else { return Vec::new() };
        let earlier = Some(RowId(input.0 - 1));
        let all = Some(input);
        let candidates = [
            (earlier, None),
            (None, earlier),
            (earlier, earlier),
            (all, None),
            (None, all),
            (all, earlier),
            (earlier, all),
            (all, all),
        ];
        let mut filters = vec![self];
        for (document_row, image_row) in candidates {
            let candidate = self.extend_to(document_row, image_row);
            let is_equivalent = |other: &Self| {
                list_parts(history).all(|(row, part)| other.omits_part(row, part) == candidate.omits_part(row, part))
            };
            if !filters.iter().any(is_equivalent) {
                filters.push(candidate);
            }
        }
        filters.split_off(1)
    }

    /// Returns the operator's warning about the files that this filter omits and `previous` does not.
    pub fn describe_change(self, previous: Self, history: &History, reason: &str) -> Option<String> {
        let names: Vec<&str> = list_parts(history)
            .filter(|(row, part)| self.omits_part(*row, part) && !previous.omits_part(*row, part))
            .filter_map(|(_, part)| match part {
                Part::Image(file) | Part::Document(file) if file.filename.is_empty() => Some(file.media_type.as_str()),
                Part::Image(file) | Part::Document(file) => Some(file.filename.as_str()),
                Part::Text(_) => None,
            })
            .collect();
        (!names.is_empty()).then(|| format!("the model did not receive {}: {reason}", names.join(", ")))
    }

    /// Returns the total size of the files that are not omitted.
    pub fn count_included_bytes(self, history: &History) -> usize {
        let parts = list_parts(history).filter(|(row, part)| !self.omits_part(*row, part));
        parts
            .map(|(_, part)| match part {
                Part::Image(file) | Part::Document(file) => file.bytes.len(),
                Part::Text(_) => 0,
            })
            .sum()
    }
}

pub(crate) fn find_latest_input(history: &History) -> Option<RowId> {
    history.rows.iter().rfind(|row| matches!(row.turn, Turn::User(_))).map(|row| row.id)
}

fn list_parts(history: &History) -> impl Iterator<Item = (RowId, &Part)> {
    history.rows.iter().flat_map(|row| {
        let parts = if let Turn::User(parts) = &row.turn { parts.as_slice() } else { &[] };
        parts.iter().map(|part| (row.id, part))
    })
}

/// Returns the text of `part`, or the note that replaces its file.
pub(crate) fn get_text_or_note(part: &Part) -> &str {
    match part {
        Part::Text(text) => text,
        Part::Image(_) => "[an attached image is omitted here]",
        Part::Document(_) => "[an attached document is omitted here]",
    }
}

pub(crate) fn join_as_text(parts: &[Part]) -> String {
    parts.iter().map(get_text_or_note).collect::<Vec<_>>().join("\n\n")
}
