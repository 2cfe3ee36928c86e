//! What is particular to the packed format. `LAB_FORMAT=packed` runs the other suites in it.

mod previous_release;
mod settings;
mod subcommands;
mod support;
mod switching;
