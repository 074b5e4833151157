//! A loopback HTTP and WebSocket server that replaces every origin of a connector, and executes a [`Script`].

use std::{
    future::{pending, poll_fn},
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{
        DefaultBodyLimit, State,
        ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, rejection::WebSocketUpgradeRejection},
    },
    http::{
        HeaderValue,
        header::{CONNECTION, CONTENT_TYPE},
        request::Parts,
    },
    response::{IntoResponse, Response},
    serve::{Listener, ListenerExt},
};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    CheckError,
    pattern::encode_body,
    request::Request,
    script::{RequestAction, Script, SocketAction},
    script_entry::MockResponse,
};

/// The maximum wait for a frame that the connector sent before a request, or before its call returned.
pub const FRAME_TIMEOUT: Duration = Duration::from_secs(3);

const LISTEN_BACKLOG: u32 = 64;

pub struct MockServer {
    state: Arc<ServerState>,
    /// Keeps the port bound after the listener closes, so that no other process receives the connector's requests.
    _port_reservation: TcpSocket,
    _task: AbortOnDropHandle<io::Result<()>>,
}

struct ServerState {
    address: SocketAddr,
    script: watch::Sender<Script>,
    listener: Mutex<Option<TcpListener>>,
}

impl MockServer {
    pub fn start() -> Result<Self, CheckError> {
        Self::bind_and_spawn().map_err(CheckError::MockServer)
    }

    fn bind_and_spawn() -> io::Result<Self> {
        let port_reservation = TcpSocket::new_v4()?;
        port_reservation.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        port_reservation.set_reuseport(true)?;
        let address = port_reservation.local_addr()?;
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseport(true)?;
        socket.bind(address)?;

        let listener = Mutex::new(Some(socket.listen(LISTEN_BACKLOG)?));
        let state = Arc::new(ServerState { address, script: Default::default(), listener });
        let router =
            Router::new().fallback(handle_request).layer(DefaultBodyLimit::disable()).with_state(state.clone());
        let listener = ClosableListener(state.clone()).tap_io(|stream| {
            let _ = stream.set_nodelay(true);
        });
        let task = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { state, _port_reservation: port_reservation, _task: AbortOnDropHandle::new(task) })
    }

    pub fn origin(&self) -> String {
        self.state.origin()
    }

    /// Replaces the current script, and subscribes to its state.
    pub fn load_script(&self, script: Script) -> watch::Receiver<Script> {
        self.state.update_script(|current| *current = script);
        self.state.script.subscribe()
    }
}

impl ServerState {
    fn origin(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Applies `update`, and closes the listener if the script now refuses connections. Closing it before the last
    /// response is written prevents a race with the connector's next request.
    fn update_script<T>(&self, update: impl FnOnce(&mut Script) -> T) -> T {
        let mut result = None;
        self.script.send_if_modified(|script| {
            let previous_key = script.change_key();
            result = Some(update(script));
            if script.should_refuse_connections() {
                self.listener.lock().take();
            }
            script.change_key() != previous_key
        });
        result.expect("`send_if_modified` calls its closure")
    }

    fn build_response(&self, MockResponse { status, mut headers, body }: MockResponse) -> Response {
        let text = body.as_ref().map(encode_body).unwrap_or_default().replace("{origin}", &self.origin());
        if serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok() {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        // A pooled connection would stay usable after the listener closes.
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        (status, headers, text).into_response()
    }

    async fn serve_websocket(&self, mut socket: WebSocket, socket_id: usize) -> Result<(), axum::Error> {
        let mut script_changes = self.script.subscribe();
        loop {
            while let Some(action) = self.update_script(|script| script.take_socket_action(socket_id, Instant::now())) {
                let message = match action {
                    SocketAction::SendFrame(text) => Message::text(text),
                    SocketAction::Close(code) => Message::Close(Some(CloseFrame { code, reason: "".into() })),
                    SocketAction::Reset => return Ok(()),
                };
                socket.send(message).await?;
            }
            tokio::select! {
                _ = script_changes.changed() => {}
                message = socket.recv() => match message.transpose()? {
                    Some(Message::Text(text)) => self.update_script(|script| script.handle_frame(&text)),
                    Some(_) => {}
                    None => return Ok(()),
                },
            }
        }
    }
}

async fn handle_request(
    State(state): State<Arc<ServerState>>,
    head: Parts,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
    body: Bytes,
) -> Response {
    let request = Request::parse(head, body, upgrade.is_ok()).await;
    let _ =
        timeout(FRAME_TIMEOUT, state.script.subscribe().wait_for(|script| !script.may_be_reordered(&request))).await;
    let (action, socket_id) =
        state.update_script(|script| (script.handle_request(&request, Instant::now()), script.latest_socket_id));
    match (action, upgrade) {
        (RequestAction::Respond(response), _) => state.build_response(response),
        (RequestAction::AcceptWebSocket, Ok(upgrade)) => upgrade.on_upgrade(move |socket| async move {
            let _ = state.serve_websocket(socket, socket_id).await;
            state.update_script(|script| script.open_socket_count = script.open_socket_count.saturating_sub(1));
        }),
        (RequestAction::Hang, _) => pending().await,
        _ => {
            let error = io::Error::from(io::ErrorKind::ConnectionReset);
            Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>(error)])).into_response()
        }
    }
}

/// A listener that [`ServerState::update_script`] can close while `accept` is pending.
struct ClosableListener(Arc<ServerState>);

impl Listener for ClosableListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let accept = poll_fn(|cx| match &*self.0.listener.lock() {
                Some(listener) => listener.poll_accept(cx),
                None => Poll::Pending,
            });
            match accept.await {
                Ok(connection) => return connection,
                Err(_) => tokio::task::yield_now().await,
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0.address)
    }
}
