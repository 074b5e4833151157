#[path = "../../host/core/src/util/json.rs"]
mod json;
#[path = "../../host/core/src/util/limits.rs"]
mod limits;
#[path = "../../host/core/src/util/secret.rs"]
mod secret;
#[path = "../../host/core/src/util/text.rs"]
mod text;

pub use self::{json::*, limits::*, secret::*, text::*};
