use std::time::Duration;

use serde::Serialize;

use super::{Response, convert_network_error};
use crate::{
    File, Header, Result,
    bindings::chanbox::connector::http::{self, Body, Field, FieldValue},
    host::to_millis,
};

/// A request builder.
#[derive(Clone, Debug)]
#[must_use = "a request is not sent until `send` or `download` is called"]
pub struct Request {
    method: String,
    url: String,
    headers: Vec<Header>,
    body: Result<Body>,
    timeout: Option<Duration>,
}

impl Request {
    /// Creates a request with any `method`.
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        Self { method: method.to_owned(), url: url.into(), headers: Vec::new(), body: Ok(Body::Empty), timeout: None }
    }

    /// Adds a query parameter.
    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.url.push(if self.url.contains('?') { '&' } else { '?' });
        self.url.push_str(&form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish());
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push(Header { name: name.to_owned(), value: value.into() });
        self
    }

    /// Adds `Authorization: Bearer` with a secret's placeholder.
    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    /// Sets the timeout for the request and the response. The channel's `request_timeout` is the default and the
    /// maximum.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets the body to `bytes`, and `Content-Type` to `media_type`.
    pub fn body(self, media_type: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { body: Ok(Body::Bytes(bytes.into())), ..self }.header("content-type", media_type)
    }

    /// Sets the body to `value`, serialized as JSON.
    pub fn json(self, value: &impl Serialize) -> Self {
        match serde_json::to_vec(value) {
            Ok(bytes) => self.body("application/json", bytes),
            Err(error) => Self { body: Err(error.into()), ..self },
        }
    }

    /// Sets the body to the URL-encoded `fields`.
    pub fn form(self, fields: &[(&str, &str)]) -> Self {
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.body("application/x-www-form-urlencoded", form)
    }

    /// Sets the body and `Content-Type` from `file`, without copying it into guest memory.
    pub fn file(self, file: &File) -> Self {
        Self { body: Ok(Body::File(file.handle)), ..self }.header("content-type", &*file.media_type)
    }

    /// Sets the body to `form`, encoded as `multipart/form-data`.
    pub fn multipart(self, form: Multipart) -> Self {
        Self { body: Ok(Body::Multipart(form.0)), ..self }
    }

    /// Sends the request. Returns `Ok` for any complete response, regardless of its status.
    pub fn send(self) -> Result<Response> {
        let http::Response { status, headers, body } =
            http::fetch(&self.into_wire()?).map_err(convert_network_error)?;
        Ok(Response { status, headers, body })
    }

    /// Like [`send`](Self::send), but stores the response body in a host-side file.
    pub fn download(self) -> Result<Response<File>> {
        let http::DownloadResponse { status, headers, file } =
            http::download(&self.into_wire()?).map_err(convert_network_error)?;
        Ok(Response { status, headers, body: file })
    }

    fn into_wire(self) -> Result<http::Request> {
        let Self { method, url, headers, body, timeout } = self;
        Ok(http::Request { method, url, headers, body: body?, timeout_ms: timeout.map(to_millis) })
    }
}

/// The fields of a `multipart/form-data` body.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Multipart(Vec<Field>);

impl Multipart {
    /// Creates an empty form.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a text field.
    pub fn text(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.push(Field { name: name.to_owned(), value: FieldValue::Text(value.into()) });
        self
    }

    /// Adds a file field with the filename and media type of `file`, without copying it into guest memory.
    pub fn file(mut self, name: &str, file: &File) -> Self {
        self.0.push(Field { name: name.to_owned(), value: FieldValue::File(file.handle) });
        self
    }
}

#[cfg(test)]
mod tests {
    use crate::http;

    #[test]
    fn path_segments_and_query_values_are_percent_encoded() {
        let request = http::get(format!("https://example.com/{}", http::segment("a/b?c")));
        let request = request.query("x", "1&y=2").query("z", "#");
        assert_eq!(request.url, "https://example.com/a%2Fb%3Fc?x=1%26y%3D2&z=%23");
    }
}
