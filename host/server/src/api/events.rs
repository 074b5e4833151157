//! `/api/events`, as server-sent events.

use axum::{
    extract::{Query, State},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use chanbox_core::{EventStream, Router, SessionId};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::openapi::{DescribeOutput, Operation};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventFilter {
    session: Option<SessionId>,
}

pub async fn stream_events(
    State(router): State<Router>,
    Query(EventFilter { session }): Query<EventFilter>,
) -> EventsResponse {
    let dispatcher = router.listener().dispatcher().clone();
    let events =
        stream::unfold(router.subscribe(), async |mut events: EventStream| Some((events.next().await?, events)));
    let matching_events = events.filter(move |event| {
        std::future::ready(event.session_id.is_empty() || session.as_ref().is_none_or(|id| *id == event.session_id))
    });
    let encoded_events = matching_events.map(move |event| {
        serde_json::to_string(&event).map(|json| Event::default().data(dispatcher.guard().mask_str(&json)))
    });
    // Some clients and proxies buffer the response headers until the first byte of the body.
    let initial_comment = stream::iter([Ok(Event::default().comment("open"))]);
    EventsResponse(Sse::new(initial_comment.chain(encoded_events)).keep_alive(KeepAlive::default()).into_response())
}

pub struct EventsResponse(Response);

impl IntoResponse for EventsResponse {
    fn into_response(self) -> Response {
        self.0
    }
}

impl DescribeOutput for EventsResponse {
    fn describe(operation: &mut Operation<'_>) {
        let description = "An endless stream. The schema is that of each event's `data`.";
        operation.add_response::<chanbox_core::Event>("200", "text/event-stream", description);
    }
}
