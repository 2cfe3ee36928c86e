//! Whole controllers, each test with one scripted story. `east` exports, and `west` imports.

mod automatic;
mod budget;
pub mod driver;
mod feed_off;
mod moves;
mod neighbours;
mod quotas;
mod restarts;
mod without_pages;
