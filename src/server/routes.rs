//! Maps a request to its route, and decides on which thread it is computed.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, CONNECTION, CONTENT_SECURITY_POLICY, HeaderValue};
use hyper::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use tokio::sync::Semaphore;

use super::access::AccessPolicy;
use super::config::Limits;
use super::inference::{Job, Operation};
use super::metrics::{self, Metrics};
use super::openapi::describe_api;
use super::response::{HttpError, HttpResult, JSON, Response, create_response};
use super::served_model::ModelSlot;
use crate::error::Result;
use crate::model::Model;

/// A request within both bounds is computed on its connection's thread, since a switch of threads
/// would cost more than a typical prediction. Any other would delay that thread's connections.
const MAX_INLINE_BODY_BYTES: usize = 64 << 10;
const MAX_INLINE_NANOSECONDS: usize = 1_000_000;

/// Allows the page no resource from elsewhere, and no conversion of a string to markup.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; \
    style-src 'unsafe-inline'; img-src data:; connect-src 'self'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

#[derive(Clone, Copy)]
enum Route<'r> {
    Page,
    Health,
    Metrics,
    OpenApi,
    Models,
    Inference(&'r ModelSlot, Operation),
    Unknown,
}

impl Route<'_> {
    /// Returns the route's name in the metrics.
    fn get_name(self) -> &'static str {
        match self {
            Self::Page => "page",
            Self::Health => "healthz",
            Self::Metrics => "metrics",
            Self::OpenApi => "openapi",
            Self::Models => "models",
            Self::Inference(_, operation) => operation.get_name(),
            Self::Unknown => "unknown",
        }
    }

    fn check_method(self, method: &Method) -> HttpResult<()> {
        let allowed = match (self, method) {
            (Self::Unknown, _) | (Self::Inference(..), &Method::POST) => return Ok(()),
            (Self::Inference(..), _) => "POST",
            (_, &Method::GET | &Method::HEAD) => return Ok(()),
            _ => "GET, HEAD",
        };
        let message = format!("this route allows only {allowed}");
        Err(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, message).with_header(ALLOW, allowed))
    }
}

/// The state that all connections share.
pub struct Router {
    pub slots: Vec<ModelSlot>,
    pub limits: Limits,
    pub metrics: Metrics,
    access_policy: AccessPolicy,
    /// One permit for each large request that may be computed at once.
    compute_permits: Semaphore,
}

impl Router {
    pub fn new(
        models: Vec<(String, Arc<Model>)>,
        access_policy: AccessPolicy,
        limits: Limits,
        threads: usize,
    ) -> Result<Self> {
        let metrics = Metrics::new();
        let slots = models.into_iter().map(|(name, model)| ModelSlot::new(name, model, &metrics));
        let slots = slots.collect::<Result<_>>()?;
        Ok(Self { slots, limits, metrics, access_policy, compute_permits: Semaphore::new(threads) })
    }

    /// Answers `request`, and records it in the metrics.
    pub async fn respond(&self, request: Request<Incoming>) -> Response {
        let (start, route) = (Instant::now(), self.find_route(request.uri().path()));
        let response = self.dispatch(route, request).await.unwrap_or_else(HttpError::into_response);
        let model = if let Route::Inference(slot, _) = route { Some(&slot.name) } else { None };
        self.metrics.record_request(model, route.get_name(), response.status(), start.elapsed());
        response
    }

    fn find_route(&self, path: &str) -> Route<'_> {
        let find_inference_route = || {
            let (name, operation) = path.strip_prefix("/v1/models/")?.split_once('/')?;
            let name = percent_decode_str(name).decode_utf8().ok()?;
            let slot = self.slots.iter().find(|slot| *slot.name == *name)?;
            let operation = Operation::ALL.into_iter().find(|x| x.get_name() == operation)?;
            Some(Route::Inference(slot, operation))
        };
        match path {
            "/" => Route::Page,
            "/healthz" => Route::Health,
            "/metrics" => Route::Metrics,
            "/openapi.json" => Route::OpenApi,
            "/v1/models" => Route::Models,
            _ => find_inference_route().unwrap_or(Route::Unknown),
        }
    }

    async fn dispatch(&self, route: Route<'_>, request: Request<Incoming>) -> HttpResult<Response> {
        self.access_policy.check_host(request.headers())?;
        // These two routes reveal nothing about the models.
        if !matches!(route, Route::Page | Route::Health) {
            self.access_policy.check_token(request.headers())?;
        }
        route.check_method(request.method())?;
        Ok(match route {
            Route::Page => {
                let mut page =
                    create_response("text/html; charset=utf-8", include_str!("page.html"));
                let policy = HeaderValue::from_static(PAGE_POLICY);
                page.headers_mut().insert(CONTENT_SECURITY_POLICY, policy);
                page
            }
            Route::Health => create_response(JSON, r#"{"status":"ok"}"#),
            Route::Metrics => create_response(metrics::CONTENT_TYPE, self.metrics.encode()),
            Route::OpenApi => {
                let requires_token = self.access_policy.requires_token();
                create_response(JSON, describe_api(&self.slots, &self.limits, requires_token))
            }
            Route::Models => {
                let models = Vec::from_iter(self.slots.iter().map(ModelSlot::get_current));
                let descriptions = Vec::from_iter(models.iter().map(|x| x.description.as_str()));
                create_response(JSON, format!(r#"{{"models":[{}]}}"#, descriptions.join(",")))
            }
            Route::Inference(slot, operation) => {
                let body = self.read_body(request.into_body()).await?;
                create_response(JSON, self.compute(slot, operation, body).await?)
            }
            Route::Unknown => {
                let names = Vec::from_iter(self.slots.iter().map(|slot| slot.name.as_str()));
                let message = format!(
                    "no such route or model; use /v1/models/NAME/predict, /embed or /explain, \
                     where NAME is one of: {}",
                    names.join(", ")
                );
                return Err(HttpError::new(StatusCode::NOT_FOUND, message));
            }
        })
    }

    /// Creates the error for a request whose `part` arrives too slowly.
    pub fn create_timeout_error(&self, part: &str) -> HttpError {
        let seconds = self.limits.timeout;
        let message = format!("the request's {part} did not arrive within {seconds} s (--timeout)");
        HttpError::new(StatusCode::REQUEST_TIMEOUT, message)
    }

    async fn read_body(&self, body: Incoming) -> HttpResult<Bytes> {
        let max_bytes = self.limits.max_body_bytes;
        let create_size_error = || {
            let message = format!("the body is larger than {max_bytes} bytes (--max-body-bytes)");
            HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        };
        let error = if body.size_hint().lower() > max_bytes as u64 {
            create_size_error()
        } else {
            let collect = Limited::new(body, max_bytes).collect();
            match tokio::time::timeout(self.limits.get_timeout(), collect).await {
                Ok(Ok(collected)) => return Ok(collected.to_bytes()),
                Ok(Err(error)) if error.is::<LengthLimitError>() => create_size_error(),
                Ok(Err(error)) => HttpError::new(StatusCode::BAD_REQUEST, error.to_string()),
                Err(_) => self.create_timeout_error("body"),
            }
        };
        Err(error.with_header(CONNECTION, "close"))
    }

    /// Returns the body of the response to an inference request.
    async fn compute(
        &self,
        slot: &ModelSlot,
        operation: Operation,
        body: Bytes,
    ) -> HttpResult<Vec<u8>> {
        let limits = self.limits;
        if body.len() <= MAX_INLINE_BODY_BYTES {
            let model = slot.get_current();
            let job = Job::parse(&model, operation, &body, &limits)?;
            if job.estimate_nanoseconds()? <= MAX_INLINE_NANOSECONDS {
                return job.run();
            }
        }
        // While it waits, a request holds only its body: no parsed texts, and no replaced model.
        let _permit = self.compute_permits.acquire().await;
        let model = slot.get_current();
        let run_job = move || Job::parse(&model, operation, &body, &limits)?.run();
        let result = tokio::task::spawn_blocking(run_job).await;
        result
            .map_err(|error| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
    }
}
