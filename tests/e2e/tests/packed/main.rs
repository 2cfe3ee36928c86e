//! Pages and the mirror: what each format stores, what the conditions say of it, and switching.

mod joining;
mod mirror;
mod settings;
mod subcommands;
mod support;
mod switching;
