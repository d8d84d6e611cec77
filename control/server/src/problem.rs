//! Refusals, as problem documents.

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use tenbin_api::Problem;

pub struct Refusal(pub Problem);

impl<T: Into<Problem>> From<T> for Refusal {
    fn from(problem: T) -> Self {
        Self(problem.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CONTENT_TYPE, Problem::CONTENT_TYPE)], Json(self.0)).into_response()
    }
}

/// Turns the framework's own refusals, such as of an unknown path, into problem documents too.
pub(crate) async fn as_problem(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || kind.is_some_and(|kind| kind == Problem::CONTENT_TYPE) {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let detail = match String::from_utf8_lossy(&text) {
        text if text.is_empty() => "the API has no such route: see /v1/openapi.json".into(),
        text => text,
    };
    Refusal(Problem::new(status, detail)).into_response()
}
