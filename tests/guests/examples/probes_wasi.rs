//! Probes for files, environment variables and raw sockets. The `path` argument is the address to connect to.

use std::net::{TcpStream, ToSocketAddrs, UdpSocket};

use guests::*;

guest! {
    fn action(&self, action: &Action) -> Result<Value> {
        let address = action.arguments::<Value>()?["path"].as_str().unwrap().to_owned();
        Ok(json!({
            "variables": std::env::vars().count() + std::env::args().count(),
            "directories": wasip2::filesystem::preopens::get_directories().len(),
            "read": std::fs::read_dir("/").is_ok() || std::fs::read("Cargo.toml").is_ok(),
            "wrote": std::fs::write("probe", "hi").is_ok(),
            "tcp": TcpStream::connect(&address).is_ok(),
            "udp": UdpSocket::bind("127.0.0.1:0").is_ok(),
            "lookup": "localhost:1".to_socket_addrs().is_ok(),
        }))
    }
}
