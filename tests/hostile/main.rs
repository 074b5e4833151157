//! Runs real hostile components through the public API.
//!
//! Each test asserts the typed error and the requests that the servers received. Concurrently, a well-behaved channel
//! in the same sandbox sends repeatedly, and every one of its sends must succeed.

mod budgets;
mod context;
mod credentials;
mod draft_failures;
mod draft_fixture;
mod drafts;
mod grants;
mod isolation;
mod loading;
mod logs;
mod resources;
mod sending;
mod servers;
mod supervision;

use std::fs;

#[test]
fn every_guest_is_used_by_a_test() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/hostile")).unwrap();
    let source: String = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let mut unused_guests = chanbox_tests::guests::list_names();
    unused_guests.retain(|name| !source.contains(&format!("\"{name}\"")));
    assert_eq!(unused_guests, [""; 0]);
}
