//! The dashboard and `/metrics`. They share the API's port, and so its certificates or its user.

mod metrics;
mod overview;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use ebb_pki::Role;
use maud::html;
use tokio::net::TcpListener;
use tokio_stream::StreamExt;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};

use crate::access::Gate;
use crate::driver::Handle;
use crate::{Access, ServerError};

const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";

pub(crate) async fn overview(handle: &Handle) -> Result<String, Status> {
    handle
        .ask(|driver, now| overview::Snapshot::take(driver, now))
        .await?
        .render()
        .map_err(|error| Status::internal(error.to_string()))
}

fn refusal(status: Status) -> Response {
    let is_denied = matches!(status.code(), Code::PermissionDenied | Code::Unauthenticated);
    (
        if is_denied { StatusCode::FORBIDDEN } else { StatusCode::SERVICE_UNAVAILABLE },
        status.message().to_owned(),
    )
        .into_response()
}

/// The page, its script, and the content that the script fetches.
fn dashboard<F>(router: Router, content: impl Fn() -> F + Clone + Send + Sync + 'static) -> Router
where
    F: Future<Output = Result<String, Status>> + Send,
{
    let shell = ebb_sim::page::page(
        "Ebb",
        include_str!("dashboard.css"),
        html! { p #lost hidden { "The manager does not answer. This is what it last said." } main #overview {} script src="dashboard.js" {} },
    );
    router
        .route("/", get(Html(shell)))
        .route(
            "/dashboard.js",
            get(([(header::CONTENT_TYPE, "text/javascript")], include_str!("dashboard.js"))),
        )
        .route("/overview", get(move || async move { content().await.map(Html).map_err(refusal) }))
}

/// Adds the pages to the gRPC services.
pub(crate) fn serve_beside(services: Router, handle: Handle, gate: Arc<Gate>) -> Router {
    let scraped = handle.clone();
    let metrics = get(move || async move {
        scraped
            .ask(|driver, now| metrics::render(driver, now))
            .await
            .and_then(|text| text)
            .map_err(refusal)
    });
    let content = move || {
        let handle = handle.clone();
        async move { overview(&handle).await }
    };
    dashboard(services, content)
        .route("/metrics", metrics)
        .layer(middleware::from_fn_with_state(gate, guard))
}

/// Keeps another site's page, in an operator's browser, from reading or calling anything.
fn check(gate: &Gate, request: &Request) -> Result<(), Status> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    if request.method() == Method::POST {
        // A browser sends this type to another origin only with a consent that is never given, and
        // it marks every POST with its origin. Each call checks its caller's role itself.
        let is_grpc = header(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.starts_with("application/grpc"))
            && header(header::ORIGIN).is_none();
        return is_grpc
            .then_some(())
            .ok_or_else(|| Status::permission_denied("only gRPC may post here"));
    }
    let authority =
        request.uri().authority().cloned().or_else(|| header(header::HOST)?.parse().ok());
    let is_local = |host: &str| {
        host == "localhost"
            || host
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback())
    };
    if gate.credentials().is_none()
        && !authority.is_some_and(|authority| is_local(authority.host()))
    {
        return Err(Status::permission_denied(
            "without TLS, this answers only at a loopback address",
        ));
    }
    let caller = tonic::Request::from_parts(Default::default(), request.extensions().clone(), ());
    gate.admit(&caller, &[Role::Reader, Role::Operator]).map(drop)
}

async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    if let Err(status) = check(&gate, &request) {
        return refusal(status);
    }
    if request.method() == Method::POST {
        return next.run(request).await;
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Shows a distant manager's dashboard on loopback, to this user alone.
pub async fn relay<F>(
    listen: SocketAddr,
    content: impl Fn() -> F + Clone + Send + Sync + 'static,
    announce: impl FnOnce(SocketAddr),
) -> Result<(), ServerError>
where
    F: Future<Output = Result<String, Status>> + Send,
{
    if !listen.ip().is_loopback() {
        return Err(ServerError::NotLoopback(listen));
    }
    let (listener, gate) = (
        TcpListener::bind(listen).await.map_err(|error| ServerError::Listen(listen, error))?,
        Arc::new(Gate::new(Access::SameUser)),
    );
    announce(listener.local_addr().unwrap_or(listen));
    let pages = dashboard(Router::new(), content)
        .layer(middleware::from_fn_with_state(gate.clone(), guard));
    let incoming = TcpIncoming::from(listener)
        .filter(|accepted| accepted.as_ref().map_or(true, |connection| gate.accepts(connection)));
    Ok(tonic::transport::Server::builder()
        .accept_http1(true)
        .add_routes(pages.into())
        .serve_with_incoming(incoming)
        .await?)
}
