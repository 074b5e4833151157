//! Checks that the host can bind the ports that it needs.

use std::{io::ErrorKind, net::SocketAddr};

use tokio::net::TcpListener;

use super::{Check, report_failure, report_pass, report_warning};
use crate::Config;

/// `is_host_running` is `None` if that is unknown.
pub async fn check_ports(config: &Config, receives_webhooks: bool, is_host_running: Option<bool>) -> Vec<Check> {
    let ports = [
        ("webhook port", "webhook_address", config.resolve_webhook_address(receives_webhooks)),
        ("monitor port", "monitor_address", config.monitor_address),
    ];
    let mut checks = Vec::new();
    // Both stay bound until the end, so that one address in both settings is reported as a conflict.
    let mut sockets = Vec::new();
    for (check_name, setting, address) in ports {
        let Some(address) = address else { continue };
        let bound = TcpListener::bind(address).await;
        checks.push(classify_bind_result(check_name, setting, address, &bound, is_host_running));
        sockets.extend(bound);
    }
    checks
}

fn classify_bind_result(
    check_name: &str,
    setting: &str,
    address: SocketAddr,
    bound: &std::io::Result<TcpListener>,
    is_host_running: Option<bool>,
) -> Check {
    let Err(error) = bound else {
        if is_host_running == Some(true) && address.port() != 0 {
            return report_warning(check_name, format!("the running host has not bound {address}"), "restart the host");
        }
        return report_pass(check_name, format!("{address} is available"));
    };
    let detail = format!("cannot bind {address}: {error}");
    let conflict_fix = format!("stop the program that uses the port, or change `{setting}`");
    match (error.kind(), is_host_running) {
        (ErrorKind::AddrInUse, Some(true)) => {
            report_pass(check_name, format!("{address} is in use, as expected while the host is running"))
        }
        (ErrorKind::AddrInUse, Some(false)) => report_failure(check_name, detail, conflict_fix),
        (ErrorKind::AddrInUse, None) => {
            report_warning(check_name, detail, format!("unless this config's host is running, {conflict_fix}"))
        }
        _ => report_failure(check_name, detail, format!("set `{setting}` to a local address that this user may bind")),
    }
}
