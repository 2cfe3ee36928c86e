//! Faults, injected into the real binary. docs/reliability.md lists them.
//!
//! These tests mostly wait, so run them with more threads than cores. They start in the order of
//! their names, and the modules are named so that the long ones come first.

mod accidental_moves;
mod all_harsher_readings;
mod api_server;
mod cloud_map_flaky;
mod cloud_map_outage;
mod cloud_map_quotas;
mod cluster_lost;
mod crashes;
mod draining;
mod duplicate_id;
mod empty_services;
mod foreign_things;
mod high_availability;

mod support;
