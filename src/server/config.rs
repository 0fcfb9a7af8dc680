//! The server's settings. `python/ftrs/_cli/serve.py` has their flags, defaults and ranges.

use std::time::Duration;

use serde::Deserialize;

/// The maximum size of a request line and its headers.
pub const MAX_HEADER_BYTES: usize = 32 << 10;
/// The maximum total size of the texts of an `explain` request, which needs up to 1 kB of memory
/// for each byte.
pub const MAX_EXPLAIN_BYTES: usize = 100_000;
/// The maximum number of a model's labels that the metrics and the OpenAPI description enumerate.
pub const MAX_ENUMERATED_LABELS: usize = 1000;

/// Where the server listens, and its access policy.
#[derive(Deserialize)]
pub struct Config {
    pub host: String,
    pub port: u16,
    /// The number of threads, or 0 for all cores.
    pub thread: usize,
    /// The bearer token that requests must carry.
    pub token: Option<String>,
    /// Whether an address other than loopback may be served without a token.
    pub allow_unauthenticated: bool,
    /// The names that the `Host` header may have on loopback, besides `localhost`.
    pub allow_host: Vec<String>,
    pub limits: Limits,
}

/// Bounds on the resources that clients can use.
#[derive(Clone, Copy, Deserialize)]
pub struct Limits {
    pub max_body_bytes: usize,
    /// The maximum number of texts in a request.
    pub max_batch_size: usize,
    pub max_k: usize,
    pub max_connections: usize,
    /// The seconds that a client has to send its headers, to send its body, or to read more of a
    /// response.
    pub timeout: f64,
}

impl Limits {
    pub fn get_timeout(&self) -> Duration {
        Duration::from_secs_f64(self.timeout)
    }
}
