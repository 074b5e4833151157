use crate::{Delivery, Error, File, Outbound, Result};

/// The payload of one effect request of a send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'a> {
    /// A part of the text.
    Text(&'a str),
    /// A file.
    File(&'a File),
}

impl Outbound {
    /// Returns the text parts, then the files.
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        self.parts.iter().map(|part| Piece::Text(part)).chain(self.files.iter().map(Piece::File))
    }

    /// Returns the idempotency key of the piece at `index`: at most 25 alphanumeric characters.
    pub fn key_for(&self, index: usize) -> String {
        format!("{}{index}", self.key)
    }
}

/// Sends `pieces` in order. `send` receives each index and piece, and returns the id of the created message.
///
/// The first failure aborts the send, and the error's `delivered` lists the ids sent before it.
pub fn deliver<P>(
    pieces: impl IntoIterator<Item = P>,
    send: impl FnMut(usize, P) -> Result<String>,
) -> Result<Delivery> {
    deliver_merged(pieces.into_iter().map(|piece| (piece, 1)), send)
}

/// Like [`deliver`], for a connector that merges several parts or files into one message, as with a caption.
///
/// Each of `messages` is paired with the number of non-blank parts and files that it contains. An error's `delivered`
/// repeats its id that many times, so that the host resends only what did not arrive.
pub fn deliver_merged<M>(
    messages: impl IntoIterator<Item = (M, usize)>,
    mut send: impl FnMut(usize, M) -> Result<String>,
) -> Result<Delivery> {
    let mut message_ids = Vec::new();
    let mut delivered = Vec::new();
    for (index, (message, piece_count)) in messages.into_iter().enumerate() {
        match send(index, message) {
            Ok(id) => {
                delivered.extend(std::iter::repeat_n(id.clone(), piece_count));
                message_ids.push(id);
            }
            Err(error) => return Err(Error { delivered, ..error }),
        }
    }
    if message_ids.is_empty() {
        return Err(Error::failed("nothing to send: the message has no text and no files"));
    }
    Ok(Delivery { message_ids, ..Delivery::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failure_aborts_send_and_lists_delivered_ids() {
        let mut attempted = Vec::new();
        let result = deliver(["a", "b", "c"], |index, piece| {
            attempted.push(piece);
            if index == 1 { Err(Error::failed("no")) } else { Ok(format!("id-{piece}")) }
        });
        assert_eq!(result.unwrap_err().delivered, ["id-a"]);
        assert_eq!(attempted, ["a", "b"]);
    }

    #[test]
    fn failure_lists_merged_message_once_for_each_piece() {
        let send = |_, id: &str| if id == "c" { Err(Error::failed("no")) } else { Ok(id.to_owned()) };
        assert_eq!(deliver_merged([("a", 2), ("b", 1), ("c", 2)], send).unwrap_err().delivered, ["a", "a", "b"]);
        assert_eq!(deliver_merged([("a", 2), ("b", 1)], send).unwrap().message_ids, ["a", "b"]);
    }

    #[test]
    fn empty_send_is_an_error() {
        assert!(deliver(Vec::<String>::new(), |_, id| Ok(id)).is_err());
    }
}
