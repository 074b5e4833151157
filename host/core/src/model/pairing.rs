//! One-time codes that admit the sender who redeems them.

use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};
use uuid::Uuid;

/// The default time for which a pairing code is valid.
pub const DEFAULT_PAIRING_LIFETIME: Duration = Duration::from_secs(60 * 60);
/// The maximum time for which a pairing code is valid.
pub const MAX_PAIRING_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// The placeholder for the code in a [pairing URL](crate::Channel::pairing_url).
pub const PAIRING_CODE_PLACEHOLDER: &str = "{code}";

/// Crockford's Base32, which omits the letters that resemble digits.
const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";

/// A code has 60 bits. Guessing is then infeasible even from any number of accounts, so no channel-wide rate limit is
/// needed, which one guesser could exhaust for everyone.
const CODE_LENGTH: usize = 12;
const GROUP_LENGTH: usize = 4;

/// A new pairing code. The store keeps only its digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct PairingCode {
    /// The argument of `/pair`.
    pub code: String,
    /// A link that sends the code, if the connector has one.
    pub url: Option<String>,
    /// The end of its validity.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub expires_at: SystemTime,
}

pub(crate) fn generate_pairing_code() -> String {
    // The low 62 bits of a version 4 UUID come from the operating system's random number generator.
    let (_, random_bits) = Uuid::new_v4().as_u64_pair();
    let mut code = String::new();
    for index in 0..CODE_LENGTH {
        if index > 0 && index.is_multiple_of(GROUP_LENGTH) {
            code.push('-');
        }
        code.push(ALPHABET[(random_bits >> (5 * index) & 31) as usize].into());
    }
    code
}

/// Returns the stored form of `code`. Case, separators and the letters that resemble digits do not affect it.
pub(crate) fn hash_pairing_code(code: &str) -> String {
    let symbols = code.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| match byte.to_ascii_uppercase() {
        b'O' => b'0',
        b'I' | b'L' => b'1',
        symbol => symbol,
    });
    hex::encode(Sha256::digest(Vec::from_iter(symbols)))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_position_of_a_code_takes_every_symbol() {
        let codes: Vec<_> = (0..2000).map(|_| generate_pairing_code().replace('-', "")).collect();
        for index in 0..CODE_LENGTH {
            let symbols: HashSet<_> = codes.iter().map(|code| code.as_bytes()[index]).collect();
            assert_eq!(symbols.len(), ALPHABET.len(), "index {index}");
        }
    }

    #[test]
    fn the_digest_ignores_case_separators_and_confusable_letters() {
        assert_eq!(hash_pairing_code("`ab0i lo23-WXYZ`"), hash_pairing_code("AB01-1023-WXYZ"));
        assert_ne!(hash_pairing_code("AB01-1023-WXYY"), hash_pairing_code("AB01-1023-WXYZ"));
    }
}
