//! Runs a bundled connector in the real sandbox.

use std::{path::Path, sync::Arc};

use chanbox::{
    Channel,
    sandbox::{Connector, Grant, Sandbox, SandboxOptions},
};

use crate::host::HOME_DIRECTORY;

/// Builds options that share the cache of the binary under test, so that each connector is compiled once.
pub fn build_sandbox_options() -> SandboxOptions {
    SandboxOptions { cache_dir: Some(Path::new(HOME_DIRECTORY).join(".cache/chanbox")), ..SandboxOptions::default() }
}

/// Creates an unopened channel of the bundled connector `name`, with the same name.
pub async fn create_channel(name: &str, grant: Grant) -> Arc<dyn Channel> {
    let connector = Connector::from_bytes(chanbox::bundled::get_component(name).unwrap()).unwrap();
    let sandbox = Sandbox::new(build_sandbox_options());
    Arc::new(sandbox.channel(name.parse().unwrap(), &connector, grant).await.unwrap())
}
