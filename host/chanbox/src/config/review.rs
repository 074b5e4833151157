//! The review that every installation of a connector must pass, whichever interface requests it.

use chanbox_sandbox::{Connector, Flag};

use crate::bundled;

/// Returns `true` if `connector` is, byte for byte, one that this build embeds. The operator already trusts those bytes.
pub fn is_bundled(connector: &Connector) -> bool {
    bundled::NAMES.iter().any(|name| bundled::get_component(name) == Some(&connector.bytes()[..]))
}

/// Returns the flags that the operator must accept to install `connector`, apart from those of an upgrade.
pub fn list_required_flags(connector: &Connector) -> Vec<Flag> {
    if is_bundled(connector) { Vec::new() } else { connector.manifest().list_flags() }
}

/// Returns the distinct names of the `flags` that are not among `accepted_names`.
pub fn list_unaccepted_names<'a>(flags: &'a [Flag], accepted_names: &[String]) -> Vec<&'a str> {
    let mut names: Vec<_> =
        flags.iter().filter(|flag| !accepted_names.contains(&flag.name)).map(|flag| flag.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    names
}
