//! Serves one HTTP connection.

use std::{pin::pin, time::Duration};

use chanbox_core::{CancellationToken, Listener};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{io, net::TcpStream, time::timeout};

use super::{WebhookLimits, request::handle_request};
use crate::limiter::ConnectionPermit;

/// The size of the read buffer, which also limits the request line and headers.
const MAX_BUFFER_BYTES: usize = 32 << 10;

/// The time that shutdown waits for an in-flight request to be committed and answered.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn serve_connection(
    mut stream: TcpStream,
    permit: ConnectionPermit,
    limits: WebhookLimits,
    listener: Listener,
    shutdown: CancellationToken,
) {
    let serve_requests = async {
        {
            let service =
                service_fn(|request| async { Ok::<_, !>(handle_request(request, &permit, &limits, &listener).await) });
            // With `half_close`, a fully received request is committed even if the client has stopped waiting.
            let mut http = http1::Builder::new();
            http.half_close(true).max_buf_size(MAX_BUFFER_BYTES).header_read_timeout(None);
            let mut connection = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
            if shutdown.run_until_cancelled(connection.as_mut()).await.is_none() && permit.is_processing() {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(SHUTDOWN_TIMEOUT, connection).await;
            }
        }
        // Closing with unread bytes sends a TCP reset, and a client that is still uploading would lose the response.
        shutdown.run_until_cancelled(io::copy(&mut stream, &mut io::sink())).await;
    };
    tokio::select! {
        biased;
        () = permit.wait_until_revoked() => {}
        () = serve_requests => {}
    }
}
