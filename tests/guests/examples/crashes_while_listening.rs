//! Panics at the start of `listen`.

use guests::*;

guest! {
    fn listen(&self, _: Option<String>) -> Result<()> {
        panic!("down again")
    }
}
