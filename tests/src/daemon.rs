//! Runs a third party's server on loopback.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener},
};

use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use crate::wait::wait_until;

/// A running server. Dropping it kills the process.
pub struct Daemon {
    /// The listening address.
    pub address: SocketAddr,
    _process: Child,
    _directory: TempDir,
}

impl Daemon {
    /// Runs `command` in a temporary directory, and waits until it listens. `render_config` takes a free port, and
    /// returns the content of the file `config` in that directory.
    pub async fn start(command: &mut Command, render_config: impl FnOnce(u16) -> String) -> Self {
        let directory = TempDir::new().unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        fs::write(directory.path().join("config"), render_config(address.port())).unwrap();
        let log_path = directory.path().join("log");
        let log = File::create(&log_path).unwrap();
        command.current_dir(&directory).stdout(log.try_clone().unwrap()).stderr(log).kill_on_drop(true);
        let program = command.as_std().get_program().to_owned();
        let mut process = command.spawn().unwrap_or_else(|error| panic!("is {program:?} installed? {error}"));

        let is_listening = async || {
            let is_running = process.try_wait().unwrap().is_none();
            assert!(is_running, "{program:?} exited: {}", fs::read_to_string(&log_path).unwrap());
            TcpStream::connect(address).await.is_ok()
        };
        wait_until(&format!("{program:?} to listen on {address}"), is_listening).await;
        Self { address, _process: process, _directory: directory }
    }
}
