//! The errors that the proxy itself answers with, by their names in `Proxy-Status` (RFC 9209).

use std::io::{self, ErrorKind};

use http::StatusCode;
use tenbin_route::{Malformed, Miss, NoBackend, Response};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub(crate) status: u16,
    pub(crate) error: &'static str,
    /// It quotes nothing of the request, and has no `"` or `\`.
    pub(crate) details: &'static str,
}

const fn new(status: u16, error: &'static str, details: &'static str) -> Failure {
    Failure { status, error, details }
}

const fn request(status: u16, details: &'static str) -> Failure {
    new(status, "http_request_error", details)
}

const fn limit(details: &'static str) -> Failure {
    new(503, "connection_limit_reached", details)
}

const fn configuration(details: &'static str) -> Failure {
    new(500, "proxy_configuration_error", details)
}

impl Failure {
    pub(crate) const SLOW_HEAD: Self = request(408, "the head came too slowly");
    pub(crate) const SLOW_BODY: Self = request(408, "the body stalled");
    pub(crate) const LARGE_BODY: Self = request(413, "the body is past the site's limit");
    pub(crate) const MISDIRECTED: Self = request(421, "this host needs a connection of its own");
    pub(crate) const STALE_SESSION: Self =
        request(421, "the listener has changed since the handshake");
    pub(crate) const LARGE_HEAD: Self = request(431, "the head is past the site's limit");
    pub(crate) const CONNECT: Self = request(501, "CONNECT is not served");
    pub(crate) const CODING: Self = request(501, "the only transfer coding is chunked");
    /// Only for the log and the metrics, with the status that nginx gave it.
    pub(crate) const CLIENT_GONE: Self = new(499, "client_closed", "the client left");
    pub(crate) const SLOW_READER: Self = new(499, "client_stalled", "the client stopped reading");

    pub(crate) const NO_LISTENER: Self =
        new(404, "destination_not_found", "no listener has this host");
    pub(crate) const NO_ROUTE: Self = new(404, "destination_not_found", "no rule matches");
    pub(crate) const BAD_TLS: Self =
        configuration("the settings for TLS to the backend are unusable");
    pub(crate) const PANIC: Self =
        new(500, "proxy_internal_error", "the proxy's log has the cause");
    pub(crate) const CONNECTIONS: Self = limit("the site has too many connections");
    pub(crate) const REQUESTS: Self = limit("the site has too many requests in progress");
    pub(crate) const DESCRIPTORS: Self = limit("the proxy is out of file descriptors or ports");

    pub(crate) const LOOP: Self =
        new(502, "proxy_loop_detected", "a backend leads back to the proxy");
    pub(crate) const TERMINATED: Self =
        new(502, "connection_terminated", "the backend closed without an answer");
    pub(crate) const TLS_ALERT: Self =
        new(502, "tls_alert_received", "the backend refused the handshake");
    pub(crate) const RESET: Self =
        new(502, "connection_terminated", "the backend reset the stream");
    pub(crate) const NOT_HTTP2: Self =
        new(502, "http_protocol_error", "the backend's answer is not HTTP/2");
    pub(crate) const INCOMPLETE: Self =
        new(502, "http_response_incomplete", "the backend broke off its answer");
    pub(crate) const LARGE_ANSWER: Self =
        new(502, "http_response_header_section_size", "the backend's head is too large");
    pub(crate) const CONNECT_TIMEOUT: Self =
        new(504, "connection_timeout", "the backend could not be reached in time");
    pub(crate) const RESPONSE_TIMEOUT: Self =
        new(504, "http_response_timeout", "the backend did not answer in time");
    pub(crate) const WRITE_TIMEOUT: Self =
        new(504, "connection_write_timeout", "the backend stopped reading");
    pub(crate) const IDLE_TIMEOUT: Self =
        new(504, "connection_read_timeout", "neither side has sent anything for too long");

    pub(crate) fn bad_request(details: &'static str) -> Self {
        request(400, details)
    }

    pub(crate) fn bad_response(details: &'static str) -> Self {
        new(502, "http_protocol_error", details)
    }

    /// For an error in connecting, or in the handshake.
    pub(crate) fn unreachable(error: &io::Error) -> Self {
        match (error.get_ref().and_then(|cause| cause.downcast_ref()), error.kind()) {
            (Some(rustls::Error::InvalidCertificate(_)), _) => {
                new(502, "tls_certificate_error", "the backend's certificate was refused")
            }
            (Some(rustls::Error::AlertReceived(_)), _) => Self::TLS_ALERT,
            (Some(_), _) => new(502, "tls_protocol_error", "the handshake with the backend failed"),
            _ if is_out_of_descriptors(error) => Self::DESCRIPTORS,
            (_, ErrorKind::AddrNotAvailable) => Self::DESCRIPTORS,
            (_, ErrorKind::ConnectionRefused) => {
                new(502, "connection_refused", "the backend refused the connection")
            }
            (_, ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
                new(502, "destination_ip_unroutable", "there is no route to the backend")
            }
            (_, ErrorKind::TimedOut) => Self::CONNECT_TIMEOUT,
            _ => Self::TERMINATED,
        }
    }

    pub(crate) fn has_no_audience(self) -> bool {
        self.status == Self::CLIENT_GONE.status
    }

    /// With its body. A gRPC client reads only its own status.
    pub(crate) fn response(self, is_grpc: bool) -> (Response, String) {
        let Self { status, error, details } = self;
        let code = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = Response::new(if is_grpc { StatusCode::OK } else { code });
        let fields = &mut response.fields;
        fields.add("proxy-status", format!("tenbin; error={error}; details=\"{details}\""));
        if !is_grpc {
            fields.add("content-type", "text/plain; charset=utf-8");
            return (response, format!("{code}: {details}\n"));
        }
        let (deadline, exhausted, unimplemented, internal, unavailable) =
            ("4", "8", "12", "13", "14");
        let grpc_status = match status {
            408 | 504 => deadline,
            413 | 431 => exhausted,
            404 | 501 => unimplemented,
            400 => internal,
            _ => unavailable,
        };
        fields.add("content-type", "application/grpc");
        fields.add("grpc-status", grpc_status);
        fields.add("grpc-message", details.replace('%', "%25"));
        (response, String::new())
    }
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

impl From<Malformed> for Failure {
    fn from(malformed: Malformed) -> Self {
        Self::bad_request(malformed.0)
    }
}

impl From<Miss> for Failure {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::NoRoute => Self::NO_ROUTE,
            Miss::TooCostly => request(431, "the head is too large for so many rules"),
            Miss::AmbiguousPath => Self::bad_request("the path could be read as another rule's"),
        }
    }
}

impl From<NoBackend> for Failure {
    fn from(why: NoBackend) -> Self {
        match why {
            NoBackend::Invalid => configuration("the rule has no valid backend"),
            NoBackend::NoEndpoints => {
                new(503, "destination_unavailable", "the backend has no endpoints")
            }
        }
    }
}
