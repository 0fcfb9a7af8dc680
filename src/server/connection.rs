//! Accepts connections, enforces their limits and timeouts, and closes them gracefully.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

use super::config::MAX_HEADER_BYTES;
use super::response::HttpError;
use super::routes::Router;

/// The number of connections over the limit that get a response at once. Others are just closed.
const MAX_REJECTED_CONNECTIONS: usize = 256;
/// The delay after `accept` fails, as it does while the process has no free file descriptor.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(10);
/// A closing connection is read until it is silent for this long, or for `MAX_LINGER` in total.
const LINGER_SILENCE: Duration = Duration::from_millis(250);
const MAX_LINGER: Duration = Duration::from_secs(5);

/// Serves connections until the sender of `stop` is dropped, and then waits for their requests.
pub async fn accept_connections(
    listener: TcpListener,
    router: Arc<Router>,
    mut stop: oneshot::Receiver<()>,
) {
    let max_connections = router.limits.max_connections;
    let permits = Arc::new(Semaphore::new(max_connections));
    let rejection_permits = Arc::new(Semaphore::new(MAX_REJECTED_CONNECTIONS));
    let shutdown_sender = watch::Sender::new(());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = &mut stop => break,
        };
        let Ok((stream, _)) = accepted else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        if let Ok(permit) = permits.clone().try_acquire_owned() {
            let (router, mut shutdown) = (router.clone(), shutdown_sender.subscribe());
            tokio::spawn(async move {
                router.metrics.connections.inc();
                serve_connection(stream, &router, &mut shutdown).await;
                drop(permit);
                router.metrics.connections.dec();
            });
            continue;
        }
        router.metrics.rejected_connections.inc();
        if let Ok(permit) = rejection_permits.clone().try_acquire_owned() {
            let message =
                format!("the server has {max_connections} connections (--max-connections)");
            let error = HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message);
            tokio::spawn(async move {
                close_connection(stream, Some(error)).await;
                drop(permit);
            });
        }
    }
    drop(listener);
    shutdown_sender.send_replace(());
    // A request in flight may take one timeout to arrive, and another to be answered.
    let _ = timeout(2 * router.limits.get_timeout(), shutdown_sender.closed()).await;
}

async fn serve_connection(
    mut stream: TcpStream,
    router: &Router,
    shutdown: &mut watch::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    let error = {
        let mut writer = TimeoutWriter::new(&mut stream);
        writer.set_timeout(Some(router.limits.get_timeout()));
        let writer = pin!(writer);
        let respond = |request| async { Ok::<_, Infallible>(router.respond(request).await) };
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(router.limits.get_timeout())
            .max_header_size(MAX_HEADER_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(writer), service_fn(respond));
        // The connection is polled first, so that it reads a request that has already arrived.
        let result = tokio::select! {
            biased;
            result = &mut connection => result,
            _ = shutdown.changed() => {
                std::pin::Pin::new(&mut connection).graceful_shutdown();
                (&mut connection).await
            }
        };
        // An idle connection gets no response: the client could take it for that of its next
        // request.
        let has_partial_request = !connection.into_parts().read_buf.is_empty();
        (has_partial_request && result.is_err_and(|error| error.is_timeout()))
            .then(|| router.create_timeout_error("headers"))
    };
    close_connection(stream, error).await;
}

/// Sends `error`, and discards what the client is still sending. Closing a socket that has unread
/// data would reset the connection, and the client could lose the last response.
async fn close_connection(mut stream: TcpStream, error: Option<HttpError>) {
    let linger = async {
        if let Some(error) = error {
            let _ = stream.write_all(error.format_message().as_bytes()).await;
        }
        let _ = stream.shutdown().await;
        let mut buffer = vec![0; 16 << 10];
        while let Ok(Ok(1..)) = timeout(LINGER_SILENCE, stream.read(&mut buffer)).await {}
    };
    let _ = timeout(MAX_LINGER, linger).await;
}
