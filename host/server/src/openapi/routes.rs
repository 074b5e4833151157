//! A route table that is the source of both a router and its part of the document.

use std::any::type_name;

use axum::{
    handler::Handler,
    http::Method,
    routing::{MethodFilter, on},
};
use serde_json::{Value, json};

use super::operation::{DescribeHandler, Operation, Schemas};

pub struct DocumentedRoutes<S> {
    router: axum::Router<S>,
    entries: Vec<RouteEntry>,
}

struct RouteEntry {
    method: Method,
    path: &'static str,
    handler_name: &'static str,
    summary: &'static str,
    describe: fn(&mut Operation<'_>),
}

impl<S: Clone + Send + Sync + 'static> DocumentedRoutes<S> {
    pub fn new() -> Self {
        Self { router: axum::Router::new(), entries: Vec::new() }
    }

    /// Adds a route. Its `operationId` is the name of the function `handler`.
    pub fn route<H, T, Inputs>(mut self, method: Method, path: &'static str, handler: H, summary: &'static str) -> Self
    where
        H: Handler<T, S> + DescribeHandler<Inputs>,
        T: 'static,
    {
        let filter = MethodFilter::try_from(method.clone()).expect("the method is a standard one");
        self.router = self.router.route(path, on(filter, handler));
        let handler_name = type_name::<H>().rsplit("::").next().unwrap_or_default();
        self.entries.push(RouteEntry { method, path, handler_name, summary, describe: H::describe });
        self
    }

    pub fn into_router(self) -> axum::Router<S> {
        self.router
    }

    /// `credential` names both the security scheme and the tag of the operations.
    pub(super) fn add_to_document(&self, paths: &mut Value, schemas: &mut Schemas, credential: &str) {
        for RouteEntry { method, path, handler_name, summary, describe } in &self.entries {
            let fields = json!({
                "operationId": handler_name,
                "summary": summary,
                "tags": [credential],
                "security": [{credential: []}],
            });
            let mut operation = Operation::new(path, fields, schemas);
            describe(&mut operation);
            paths[*path][method.as_str().to_lowercase()] = operation.into_json();
        }
    }
}
