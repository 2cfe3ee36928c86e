//! Whether another cluster's pods are alive, by two witnesses: its heartbeat, and connections to them.

mod checks;
mod directory;
mod evidence;
mod peer_list;
mod streak;
mod verdict;

pub use checks::Answer;
pub(crate) use checks::{CHECK_TIMEOUT, Check, Checks, TICK};
pub(crate) use directory::{Directory, Listed};
pub(crate) use evidence::Summary;
pub(crate) use peer_list::PeerList;
pub(crate) use verdict::{Heartbeat, Owner, Pods, verdict};
