//! The one ACME client (RFC 8555), with HTTP-01 and renewal information (RFC 9773).
//!
//! Its host says which names it [requests](CertificateRequest), gives it a [`Store`], and acts on its
//! [reports](Report). Each name has a certificate of its own, so that none can fail for another.
//!
//! | Module | Has |
//! |---|---|
//! | `authority`, `request` | What the host says, and is told |
//! | `store`, `record` | What outlasts a restart, and when each name is due |
//! | `dns`, `allowance`, `fair_limit` | What must hold before an order |
//! | `transport`, `account`, `order`, `advice` | The talk with the authority |
//! | `renewer`, `manager` | One task for each name |

mod account;
mod advice;
mod allowance;
mod authority;
mod dns;
mod failure;
mod fair_limit;
mod manager;
mod order;
mod record;
mod renewer;
mod request;
mod store;
mod transport;

pub use self::{
    allowance::Allowance,
    authority::{Authority, ExternalAccount, resolver},
    manager::Manager,
    request::{Addresses, CertificateRequest, CertificateRequests, Report, State, Subject},
    store::Store,
};
