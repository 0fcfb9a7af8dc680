//! Responses, and errors with an HTTP status.

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, X_CONTENT_TYPE_OPTIONS};

use crate::error::Error;

pub type Response = hyper::Response<Full<Bytes>>;
pub type HttpResult<T> = Result<T, HttpError>;

pub const JSON: &str = "application/json";

/// Creates a response with status 200.
pub fn create_response(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// An error that is sent as `{"error": message}`. It is never logged, since it may quote a text.
pub struct HttpError {
    status: StatusCode,
    message: String,
    header: Option<(HeaderName, &'static str)>,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), header: None }
    }

    /// Creates the error for a request that is well-formed JSON, but has an invalid value.
    pub fn from_invalid_value(message: String) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    }

    pub fn with_header(self, name: HeaderName, value: &'static str) -> Self {
        Self { header: Some((name, value)), ..self }
    }

    fn format_body(&self) -> String {
        serde_json::json!({"error": self.message}).to_string()
    }

    pub fn into_response(self) -> Response {
        let mut response = create_response(JSON, self.format_body());
        *response.status_mut() = self.status;
        if let Some((name, value)) = self.header {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    /// Returns a whole HTTP message, for a connection that has no request for hyper to answer.
    pub fn format_message(&self) -> String {
        let (status, body) = (self.status, self.format_body());
        let headers = format!("content-type: {JSON}\r\ncontent-length: {}", body.len());
        format!("HTTP/1.1 {status}\r\n{headers}\r\nconnection: close\r\n\r\n{body}")
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        match error {
            Error::Option(message) | Error::Data(message) => Self::from_invalid_value(message),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        }
    }
}
