//! Assembles and starts a host for one of its interfaces.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use chanbox_core::{
    Agent, ChannelManager, Configurator, INPUT_TYPES, ListenerBuilder, LocalChannel, ReplyMode, Routing, Secret,
};
use chanbox_sandbox::Sandbox;
use chanbox_server::{
    access::Access,
    api, claims, console,
    mcp::{McpOptions, McpServer},
    openapi,
};
use tokio::net::TcpListener;

use super::{
    ignored_settings::log_ignored_settings,
    running::{Host, HostError, Transport},
};
use crate::{
    Config,
    config::{AgentConfig, cleanup::remove_stale_files, live::FileConfigurator},
};

/// The interface through which an operator or an external agent uses a host.
#[derive(Clone, Copy, Debug)]
pub enum Interface {
    /// No interface, and no approvals: `chanbox run`.
    Headless,
    /// The HTTP API and the console: `chanbox serve`.
    Web {
        /// Overrides the port of `address` in `[serve]`. Port 0 selects an ephemeral port.
        port: Option<u16>,
    },
    /// A text interface that the caller builds on [`Host::router`]: `chanbox tui`.
    Terminal,
    /// An MCP server, whose client replaces the agent: `chanbox mcp`.
    Mcp {
        /// The loopback port for streamable HTTP. `None` selects standard input and output.
        port: Option<u16>,
        /// The server's settings.
        options: McpOptions,
    },
}

/// Assembles a [`Host`].
#[must_use]
pub struct HostBuilder<'a> {
    config: &'a Config,
    interface: Interface,
    agent: Option<Arc<dyn Agent>>,
}

/// A host whose config is validated, whose sockets are bound and whose database is locked. No channel is open yet.
///
/// Starting is a separate step so that the caller can install signal handlers after the slow, uncancellable part.
#[must_use]
pub struct PreparedHost {
    interface: Interface,
    listener_builder: ListenerBuilder,
    control: HostControl,
    agent: Option<Arc<dyn Agent>>,
    endpoint: Option<HttpEndpoint>,
}

/// The way in which a running host is changed.
enum HostControl {
    Router(Routing),
    ReloadOnly(Arc<dyn Configurator>),
}

struct HttpEndpoint {
    socket: TcpListener,
    address: SocketAddr,
    /// `None` if the endpoint serves only workers.
    token: Option<Secret>,
    workers: Option<WorkerSettings>,
    allowed_hosts: Vec<String>,
}

/// The settings of `kind = "external"`.
struct WorkerSettings {
    token: Secret,
    reply: ReplyMode,
    resend: bool,
}

impl<'a> HostBuilder<'a> {
    /// Creates a builder for the host that `config` describes.
    pub fn new(config: &'a Config, interface: Interface) -> Self {
        Self { config, interface, agent: None }
    }

    /// Uses `agent` instead of the agent of the `[agent]` table. [`Interface::Mcp`] runs no agent.
    pub fn with_agent(mut self, agent: Arc<dyn Agent>) -> Self {
        self.agent = Some(agent);
        self
    }

    /// Reads secrets, starts the agent's MCP servers, reads connectors, binds sockets and opens the database.
    pub async fn prepare(self) -> Result<PreparedHost, HostError> {
        let Self { config, interface, agent } = self;
        let is_routed = matches!(interface, Interface::Web { .. } | Interface::Terminal);
        if config.channels.is_empty() && !is_routed {
            return Err(HostError::NoChannels);
        }
        log_ignored_settings(config, interface);
        let (agent, external_agent) = match (interface, agent, &config.agent) {
            (Interface::Mcp { .. }, ..) => (None, None),
            (_, Some(agent), _) => (Some(agent), None),
            (_, None, &Some(AgentConfig::External { reply, resend })) => (None, Some((reply, resend))),
            (_, None, _) => (Some(config.agent()?), None),
        };
        let (address, allowed_hosts) = match interface {
            Interface::Web { port } => {
                let mut address = config.serve.address;
                address.set_port(port.unwrap_or(address.port()));
                (Some(address), config.serve.hosts.clone())
            }
            Interface::Mcp { port, .. } => (port.map(|port| (Ipv4Addr::LOCALHOST, port).into()), Vec::new()),
            Interface::Headless | Interface::Terminal => {
                (external_agent.map(|_| config.serve.address), config.serve.hosts.clone())
            }
        };
        let bound_socket = match address {
            Some(address) => Some(bind_socket(address).await?),
            None => None,
        };

        let sandbox = Arc::new(Sandbox::default());
        // Created before the channels read their secrets, so that the next reload detects a concurrent rotation.
        let mut control = if is_routed {
            HostControl::Router(config.build_routing(sandbox.clone()))
        } else {
            HostControl::ReloadOnly(Arc::new(FileConfigurator::new(config, sandbox.clone())))
        };
        if let HostControl::Router(routing) = &mut control {
            let input_types = match &agent {
                Some(agent) => agent.input_types(),
                None => INPUT_TYPES.iter().map(|media_type| media_type.to_string()).collect(),
            };
            routing.local = Box::new(move |journal| match interface {
                Interface::Terminal => LocalChannel::tui(journal),
                _ => LocalChannel::web(journal, &input_types),
            });
        }
        let listener_builder = match interface {
            Interface::Headless | Interface::Web { .. } | Interface::Terminal => {
                config.agent_listener(&sandbox).await?
            }
            // A client can still send when no channel is listening.
            Interface::Mcp { .. } => config.listener(&sandbox).await?.keep_running(true),
        };
        // The database is now locked, so no other host is writing this config's files.
        remove_stale_files(&config.path);

        let endpoint = match bound_socket {
            Some((socket, address)) => {
                let has_clients = matches!(interface, Interface::Web { .. } | Interface::Mcp { .. });
                let token = has_clients.then(|| config.load_token()).transpose()?;
                let mut workers = None;
                if let Some((reply, resend)) = external_agent {
                    workers = Some(WorkerSettings { token: config.load_worker_token()?, reply, resend });
                    let token_source = config.worker_token_source();
                    tracing::info!(
                        "workers claim at http://{address}/api/claims, and their token is in {token_source}"
                    );
                }
                Some(HttpEndpoint { socket, address, token, workers, allowed_hosts })
            }
            None => None,
        };
        Ok(PreparedHost { interface, listener_builder, control, agent, endpoint })
    }
}

impl PreparedHost {
    /// Starts opening the channels. Input is queued until [`Host::run`] is called.
    pub async fn start(self) -> Result<Host, HostError> {
        let Self { interface, listener_builder, control, agent, endpoint } = self;
        let (listener, channel_manager, router) = match control {
            HostControl::Router(routing) => {
                let router = listener_builder.start_routed(routing).await?;
                let channel_manager = router.channel_manager().expect("`build_routing` sets a configurator").clone();
                (router.listener().clone(), channel_manager, Some(router))
            }
            HostControl::ReloadOnly(configurator) => {
                let listener = listener_builder.start().await?;
                (listener.clone(), ChannelManager::new(&listener, configurator), None)
            }
        };
        let mcp_server = match interface {
            Interface::Mcp { options, .. } => Some(McpServer::new(listener.clone(), options)),
            _ => None,
        };
        let transport = match endpoint {
            Some(HttpEndpoint { socket, address, token, workers, allowed_hosts }) => {
                let create_access = |token: Secret| {
                    listener.dispatcher().register_secret(token.clone());
                    Access::new(token).with_hosts(allowed_hosts.clone())
                };
                let access = token.map(create_access);
                let mut routes = axum::Router::new();
                if let (Some(router), Some(access)) = (&router, &access) {
                    routes = routes.merge(api::build_routes(router.clone(), access));
                    routes = routes.merge(console::build_routes(access)).merge(openapi::build_routes(access));
                }
                if let (Some(server), Some(access)) = (mcp_server, &access) {
                    routes = routes.merge(access.require_token(server.build_routes()));
                }
                if let Some(WorkerSettings { token, reply, resend }) = workers {
                    let access = create_access(token);
                    routes = routes.merge(claims::build_routes(listener.clone(), &access, reply, resend));
                    if !matches!(interface, Interface::Web { .. }) {
                        routes = routes.merge(openapi::build_routes(&access));
                    }
                }
                Some(Transport::Http { socket, address, routes })
            }
            None => mcp_server.map(Transport::McpStdio),
        };
        Ok(Host { listener, channel_manager, router, agent, transport })
    }
}

/// Returns the socket and its local address, which differs from `address` if that has port 0.
async fn bind_socket(address: SocketAddr) -> Result<(TcpListener, SocketAddr), HostError> {
    let bind_error = |cause| HostError::Bind { address, cause };
    let socket = TcpListener::bind(address).await.map_err(bind_error)?;
    let local_address = socket.local_addr().map_err(bind_error)?;
    Ok((socket, local_address))
}
