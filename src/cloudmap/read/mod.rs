//! Reads and caches what Cloud Map holds. `scheduler` makes every read, `instances` and `peer_pages`
//! take in the answers, `views` resolves a service from both, and the others say when to read.

mod cache;
mod context;
mod index;
mod instances;
mod listeners;
mod listing;
mod peer_pages;
mod polling;
mod resync;
mod scheduler;
mod sweep;
mod views;

pub(crate) use context::Context;
pub(crate) use listeners::Listener;
pub(crate) use listing::Lister;
pub(crate) use peer_pages::PeerPages;
pub(crate) use polling::Polling;
pub(crate) use resync::resync;
pub(crate) use scheduler::{Answer, Read, Subject, recheck_delay};
pub(crate) use sweep::sweep;
pub(crate) use views::Views;
