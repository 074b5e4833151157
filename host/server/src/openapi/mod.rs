//! The OpenAPI document of the HTTP API, generated from the route tables and their handlers' types.

mod operation;
mod routes;

use std::sync::LazyLock;

use axum::{Json, routing::get};
use serde_json::{Value, json};

use self::operation::Schemas;
pub(crate) use self::{
    operation::{DescribeInput, DescribeOutput, Operation},
    routes::DocumentedRoutes,
};
use crate::{access::Access, api, claims};

static DOCUMENT: LazyLock<Value> = LazyLock::new(build_document);

/// Returns the route `/api/openapi.json`. The document contains no private data, so it requires no token.
pub fn build_routes(access: &Access) -> axum::Router {
    let routes = axum::Router::new().route("/openapi.json", get(async || Json(&*DOCUMENT)));
    axum::Router::new().nest("/api", access.require_same_origin(routes))
}

fn build_document() -> Value {
    let mut schemas = Schemas::new();
    let mut paths = json!({});
    api::define_routes().add_to_document(&mut paths, &mut schemas, "operator");
    claims::define_worker_routes().add_to_document(&mut paths, &mut schemas, "worker");
    claims::define_claim_routes().add_to_document(&mut paths, &mut schemas, "claim");
    let build_scheme = |description: &str| json!({"type": "http", "scheme": "bearer", "description": description});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "chanbox", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": "/api"}],
        "paths": paths,
        "components": {
            "schemas": schemas.into_components(),
            "securitySchemes": {
                "operator": build_scheme("The API token. Its routes exist under `chanbox serve`."),
                "worker": build_scheme("The worker token. Its route exists with `kind = \"external\"`."),
                "claim": build_scheme("The `token` of one claim."),
            },
        },
    })
}
