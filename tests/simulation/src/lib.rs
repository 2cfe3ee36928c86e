//! A seeded simulation of three clusters on a paused clock.
