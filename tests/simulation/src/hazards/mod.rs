//! Whole controllers, each test with one scripted story. `east` exports, and `west` imports.

mod budget;
pub mod driver;
mod feed_off;
mod neighbours;
mod quotas;
mod restarts;
mod without_pages;
