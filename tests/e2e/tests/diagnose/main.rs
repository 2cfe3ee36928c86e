//! `status`, `doctor` and `prune`: the real binary, as an operator runs it.

mod deploys;
mod doctor;
mod incidents;
mod leftovers;
mod prune;
mod removal;
mod status;
mod support;
mod swap;
mod verdict;
