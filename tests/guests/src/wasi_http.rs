//! Requests through `wasi:http`, as JavaScript's `fetch` makes them.

use chanbox_guest::{Error, Result};
use wasip2::http::{
    outgoing_handler,
    types::{Fields, FutureIncomingResponse, Method, OutgoingBody, OutgoingRequest, Scheme},
};

/// Starts a request. A request with a body is a JSON `POST`.
pub fn start_request(url: &str, body: &str) -> FutureIncomingResponse {
    let (scheme, rest) = url.split_once("://").unwrap();
    let (authority, path) = rest.split_at(rest.find('/').unwrap());
    let request =
        OutgoingRequest::new(Fields::from_list(&[("content-type".into(), "application/json".into())]).unwrap());
    request.set_method(if body.is_empty() { &Method::Get } else { &Method::Post }).unwrap();
    request.set_scheme(Some(if scheme == "https" { &Scheme::Https } else { &Scheme::Http })).unwrap();
    request.set_authority(Some(authority)).unwrap();
    request.set_path_with_query(Some(path)).unwrap();
    let outgoing = request.body().unwrap();
    let pending = outgoing_handler::handle(request, None).unwrap();
    outgoing.write().unwrap().blocking_write_and_flush(body.as_bytes()).unwrap();
    OutgoingBody::finish(outgoing, None).unwrap();
    pending
}

/// Waits for the response, and returns its body if its status is 200.
pub fn read_response(pending: FutureIncomingResponse) -> Result<String> {
    pending.subscribe().block();
    let response = pending.get().unwrap().unwrap().map_err(|code| Error::failed(format!("{code:?}")))?;
    if response.status() != 200 {
        return Err(Error::failed(format!("status {}", response.status())));
    }
    let body = response.consume().unwrap();
    let stream = body.stream().unwrap();
    let chunks: Vec<_> = std::iter::from_fn(|| stream.blocking_read(1 << 16).ok()).collect();
    Ok(String::from_utf8_lossy_owned(chunks.concat()))
}

pub fn fetch(url: &str, body: &str) -> Result<String> {
    read_response(start_request(url, body))
}
