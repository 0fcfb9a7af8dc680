//! The HTTP server of `ftrs serve`.
//!
//! A request passes through `connection` → `routes` → `inference`. The caller of [`Server`] loads
//! the models, watches their files and handles signals.

mod access;
mod config;
mod connection;
mod inference;
mod metrics;
mod openapi;
mod request;
mod response;
mod routes;
mod served_model;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::access::AccessPolicy;
pub use self::config::Config;
use self::routes::Router;
use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::sys::parallel::thread_count;

/// A server that runs on its own threads.
pub struct Server {
    address: SocketAddr,
    router: Arc<Router>,
    runtime: Runtime,
    stop_sender: oneshot::Sender<()>,
    accept_task: JoinHandle<()>,
}

impl Server {
    /// Starts serving each of `models` under its name.
    pub fn start(config: Config, models: Vec<(String, Arc<Model>)>) -> Result<Self> {
        let describe = || format!("cannot listen on {}, port {}", config.host, config.port);
        let address = resolve_address(&config.host, config.port).with_context(describe)?;
        let access_policy = AccessPolicy::new(address.ip(), &config)?;
        let threads = thread_count(config.thread);
        let router = Arc::new(Router::new(models, access_policy, config.limits, threads)?);
        #[cfg(unix)]
        raise_open_file_limit();
        let runtime = Builder::new_multi_thread().worker_threads(threads).enable_all().build();
        let runtime = runtime.with_context(describe)?;
        let listener = runtime.block_on(async { listen(address) }).with_context(describe)?;
        let address = listener.local_addr().with_context(describe)?;
        let (stop_sender, stop_receiver) = oneshot::channel();
        let accept_task =
            runtime.spawn(connection::accept_connections(listener, router.clone(), stop_receiver));
        Ok(Self { address, router, runtime, stop_sender, accept_task })
    }

    /// Returns the address that the server listens on.
    pub fn get_address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `model` as the model with this index. Requests in flight finish with the previous
    /// model, which also stays in service if `model` is rejected.
    pub fn replace_model(&self, index: usize, model: Arc<Model>) -> Result<()> {
        self.router.slots[index].replace(model)
    }

    /// Counts a failed reload of the model with this index.
    pub fn count_reload_failure(&self, index: usize) {
        self.router.slots[index].metrics.reload_failures.inc();
    }

    /// Stops accepting connections, and waits for the requests in flight.
    pub fn stop(self) {
        drop(self.stop_sender);
        let _ = self.runtime.block_on(self.accept_task);
    }
}

fn resolve_address(host: &str, port: u16) -> io::Result<SocketAddr> {
    // Every client can reach `localhost` over IPv4, but not every client tries IPv6.
    let address = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    address.ok_or_else(|| io::ErrorKind::AddrNotAvailable.into())
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    const BACKLOG: u32 = 4096;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let another process take over the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Raises the soft limit, which is often 1,024, so that connections leave descriptors for reloads.
#[cfg(unix)]
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    // macOS reports no hard limit, but rejects a soft limit above this.
    const MACOS_OPEN_MAX: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(maximum.unwrap_or(MACOS_OPEN_MAX)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}
