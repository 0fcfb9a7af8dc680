//! Checks a request's `Host` header and its bearer token.

use std::net::IpAddr;

use hyper::header::{AUTHORIZATION, HOST, HeaderValue, WWW_AUTHENTICATE};
use hyper::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use super::config::Config;
use super::response::{HttpError, HttpResult};
use crate::error::{Result, ensure};

/// Decides which requests are answered.
pub struct AccessPolicy {
    token: Option<String>,
    /// The accepted host names besides loopback addresses, or `None` if any is accepted.
    allowed_hosts: Option<Vec<String>>,
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// Returns the name or the IP address in the value of a `Host` header.
fn strip_port(host: &str) -> &str {
    let split = host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|x| x.is_ascii_digit()));
    split.map_or(host, |(name, _)| name).trim_matches(['[', ']'])
}

impl AccessPolicy {
    /// Fails if other machines could use the server at `address` without the operator's consent.
    pub fn new(address: IpAddr, config: &Config) -> Result<Self> {
        ensure!(
            is_loopback(address) || config.token.is_some() || config.allow_unauthenticated,
            Option,
            "other machines can reach {address}, so set a bearer token in the environment variable \
             FTRS_TOKEN, or pass --allow-unauthenticated"
        );
        let names = config.allow_host.iter().map(|host| strip_port(host));
        let names = names.chain(["localhost", &config.host]).map(String::from).collect();
        let checks_host = is_loopback(address) || !config.allow_host.is_empty();
        Ok(Self { token: config.token.clone(), allowed_hosts: checks_host.then_some(names) })
    }

    pub fn requires_token(&self) -> bool {
        self.token.is_some()
    }

    /// Rejects other host names, through which a web page could reach loopback by DNS rebinding.
    /// Browsers always send the header, so a request without it is accepted.
    pub fn check_host(&self, headers: &HeaderMap) -> HttpResult<()> {
        let Some(allowed_hosts) = &self.allowed_hosts else { return Ok(()) };
        let is_allowed = |header: &HeaderValue| {
            let name = strip_port(header.to_str().unwrap_or_default());
            allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(name))
                || name.parse().is_ok_and(is_loopback)
        };
        if headers.get_all(HOST).iter().all(is_allowed) {
            return Ok(());
        }
        let message =
            "the Host header must be localhost, a loopback address or a name from --allow-host";
        Err(HttpError::new(StatusCode::FORBIDDEN, message))
    }

    pub fn check_token(&self, headers: &HeaderMap) -> HttpResult<()> {
        let Some(expected) = &self.token else { return Ok(()) };
        let header = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
        if let Some((scheme, token)) = header.and_then(|header| header.split_once(' '))
            && scheme.eq_ignore_ascii_case("Bearer")
            && token.trim_start().as_bytes().ct_eq(expected.as_bytes()).into()
        {
            return Ok(());
        }
        let message = "the header 'Authorization: Bearer TOKEN' is missing or has the wrong token";
        Err(HttpError::new(StatusCode::UNAUTHORIZED, message)
            .with_header(WWW_AUTHENTICATE, "Bearer"))
    }
}
