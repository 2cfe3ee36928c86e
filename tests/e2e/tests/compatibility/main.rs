//! What each release stored and offered still works. The fixtures are in `tests/releases`.

mod chart;
mod crds;
mod flags;
mod golden;
mod metrics;
mod reading;
mod scenario;
mod stored;
mod subcommands;
mod upgrade;
mod writing;
