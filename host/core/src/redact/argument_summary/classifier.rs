//! Classifies one key or string as safe or unsafe to display.

use std::{borrow::Cow, sync::LazyLock};

use percent_encoding::percent_decode_str;
use regex::{
    Regex,
    bytes::{Regex as ByteRegex, RegexBuilder},
};

const MAX_CHARS: usize = 80;
const MAX_KEY_BYTES: usize = 64;
const DECODING_PASSES: usize = 2;

// The patterns read a `NormalizedText`. In them, `<` stands for the start of a token and `NAME` for `CREDENTIAL_NAMES`.

const CREDENTIAL_NAMES: &str = "auth|cookie|credential|secret|token|pass(word|wd|phrase)|pwd|signature\
    |(api|access|private|signing|session)[_.-]?key|session[_.-]?id";

const SENSITIVE_KEYS: &[&str] = &[
    "NAME",
    // Conversation and process state.
    "body|content|developer|environment|headers|message|output|prompt|reasoning|result|system|text|thinking",
    // Too short to look for inside other words.
    "(^|[_.-])(env|key|otp|pass|pin|sig)([_.-]|$)",
];

const CREDENTIAL_FORMS: &[&str] = &[
    // HTTP authentication.
    r"\b(basic|bearer|digest) +[^ ]",
    // The user part of a URL, with or without a scheme.
    r"//[^/?# ]*@",
    r"[^:/@ ]:[^/@ ]+@",
    // Assignments, headers, JSON fields and query parameters.
    r#"((NAME)[\w.-]*|\b(key|pass|sig))['"]? *[:=]"#,
    // Command lines.
    r"-[\w.-]*(NAME|key|pass|sig|user)[\w.-]*[ =] *[^ ]",
    r"\bcurl\b.* -u *[^ ]",
    r"\bsshpass\b",
    // JSON web tokens and private keys.
    r"(^|[^a-z0-9_-])eyj([a-z0-9_-]{2,}\.){2}",
    r"-{5}begin ((ec|encrypted|openssh|rsa) )?private key-{5}",
    // Tokens with a vendor's prefix.
    r"<([rs]k-|glpat-|hf_|npm_|pypi-)[a-z0-9_-]{6}",
    r"\b([rs]k_(live|test)_[a-z0-9_]{6}|aiza[a-z0-9_-]{20}|a[ks]ia[a-z0-9]{16})",
    r"\b(ya29|sg\.[a-z0-9_-]{8,})\.[a-z0-9_-]{8}",
    // The bundled connectors' platforms: GitHub, Slack, Matrix and webhooks; then Telegram, Discord and hook URLs.
    r"<(gh[oprsu]_|github_pat_|xox[a-eprs]-|xapp-|sy[rt]_|mc[rt]_|whsec_)[a-z0-9_-]{6}",
    r"\b(bot)?[0-9D]{6,12}:[a-z0-9_-]{20}",
    r"<[mno][a-z0-9]{23,27}\.[a-z0-9_-]{6,7}\.[a-z0-9_-]{27}",
    r"hooks\.slack\.com/[a-z]+/[^ ]|discord(app)?\.com/api/(v[0-9]+/)?webhooks/[^ ]",
];

pub(super) static CLASSIFIER: LazyLock<Classifier> = LazyLock::new(Classifier::new);

pub(super) struct Classifier {
    credential: ByteRegex,
    sensitive_key: ByteRegex,
    unprintable: Regex,
}

pub(super) enum KeyClass {
    /// The key is shown, and its value is classified.
    Ordinary,
    /// The key is shown without its value.
    Sensitive,
    /// Neither is shown.
    Hidden,
}

impl Classifier {
    fn new() -> Self {
        let compile_alternation = |patterns: &[&str]| {
            let pattern = patterns.join("|").replace("NAME", CREDENTIAL_NAMES).replace('<', "(^|[^a-z0-9])");
            RegexBuilder::new(&pattern).unicode(false).build().expect("the patterns are valid")
        };
        Self {
            credential: compile_alternation(CREDENTIAL_FORMS),
            sensitive_key: compile_alternation(SENSITIVE_KEYS),
            unprintable: Regex::new(r"[\p{Other}\p{Separator}--[\x20]]").expect("the pattern is valid"),
        }
    }

    pub fn classify_key(&self, key: &str) -> KeyClass {
        let is_identifier = key.len() <= MAX_KEY_BYTES
            && key.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'));
        match is_identifier.then(|| self.normalize_if_safe(key)).flatten() {
            Some(normalized) if self.sensitive_key.is_match(normalized.as_bytes()) => KeyClass::Sensitive,
            Some(_) => KeyClass::Ordinary,
            None => KeyClass::Hidden,
        }
    }

    /// Returns true if `text` is short, and safe both verbatim and after each pass of form decoding.
    pub fn is_safe(&self, text: &str) -> bool {
        let mut text = Cow::Borrowed(text);
        for _ in 0..DECODING_PASSES {
            if self.normalize_if_safe(&text).is_none() {
                return false;
            }
            if memchr::memchr2(b'%', b'+', text.as_bytes()).is_none() {
                return true;
            }
            text = percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned().into();
        }
        self.normalize_if_safe(&text).is_some()
    }

    /// Normalizes a text that is short, printable and has no credential form.
    fn normalize_if_safe(&self, text: &str) -> Option<NormalizedText> {
        let normalized = NormalizedText::new(text)?;
        let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !self.unprintable.is_match(text);
        (is_printable && !self.credential.is_match(normalized.as_bytes())).then_some(normalized)
    }
}

/// A text as one ASCII byte for each character, which keeps the patterns on the regex engine's fast path.
///
/// Letters are in lower case. Beyond ASCII, a digit is `D`, a letter is `L` and anything else is `~`.
struct NormalizedText {
    bytes: [u8; MAX_CHARS],
    length: usize,
}

impl NormalizedText {
    /// Returns `None` if the text is too long to show.
    fn new(text: &str) -> Option<Self> {
        let mut normalized = Self { bytes: [0; MAX_CHARS], length: 0 };
        for character in text.chars() {
            *normalized.bytes.get_mut(normalized.length)? = match character {
                '\0'..='\x7f' => (character as u8).to_ascii_lowercase(),
                // These change case into ASCII letters.
                'İ' | 'ı' => b'i',
                'ſ' => b's',
                '\u{212a}' => b'k',
                _ if character.is_alphabetic() => b'L',
                _ if character.is_numeric() => b'D',
                _ => b'~',
            };
            normalized.length += 1;
        }
        Some(normalized)
    }

    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}
