//! The mirror: a Cloud Map service for each export, with an instance for each endpoint and port.
//!
//! ```text
//! filtered listing ──► moka cache ──► reconciler ──► diff ──► writes, under the budget
//! ```

mod cleanup;
mod desired;
mod joined;
mod reconciler;
mod room;
mod state;
mod writes;

pub(crate) use desired::Wish;
pub(crate) use state::Mirror;
