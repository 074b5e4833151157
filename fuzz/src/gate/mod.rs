//! The parts of the egress gate that perform no I/O, and differential checks of what they accept.

#[path = "../../../host/sandbox/src/gate/fields.rs"]
mod fields;
#[path = "../../../host/sandbox/src/gate/headers.rs"]
mod headers;
#[path = "../../../host/sandbox/src/gate/issued.rs"]
mod issued;
#[path = "../../../host/sandbox/src/gate/json.rs"]
mod json;
#[path = "../../../host/sandbox/src/gate/policy.rs"]
mod policy;
#[path = "../../../host/sandbox/src/gate/request.rs"]
mod request;
#[path = "../../../host/sandbox/src/gate/route.rs"]
mod route;

mod fixture;
mod json_check;
mod url_check;

mod dial {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) enum AddressPolicy {
        PublicOnly,
        Any,
    }
}

pub use self::{json_check::check_json_scanner, url_check::check_url_patterns};
