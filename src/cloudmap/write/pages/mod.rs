//! This cluster's pages. `own` is their state, which `writes` takes into Cloud Map.

mod own;
mod state;
mod writes;

pub(crate) use own::OwnPages;
