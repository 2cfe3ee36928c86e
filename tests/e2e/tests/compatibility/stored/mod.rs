//! All that controllers have stored, as one JSON value.

pub mod cloud_map;
pub mod cluster;

use anyhow::Result;
use mcs_lab::Lab;
use serde_json::{Value, json};

pub async fn read(lab: &Lab) -> Result<Value> {
    Ok(json!({
        "cloudMap": cloud_map::read(lab),
        "a": cluster::read(lab.a()).await?,
        "b": cluster::read(lab.b()).await?,
    }))
}

/// Without what differs from run to run.
pub fn comparable(stored: &Value) -> Result<Value> {
    Ok(json!({
        "cloudMap": cloud_map::comparable(&stored["cloudMap"])?,
        "a": cluster::comparable(&stored["a"])?,
        "b": cluster::comparable(&stored["b"])?,
    }))
}

/// Of what [`comparable`] keeps, the pages and what the beacons say of them.
pub fn pages(stored: &Value) -> Result<Value> {
    cloud_map::comparable_pages(&stored["cloudMap"])
}

/// Keeps of a time only its unit, and anything else as it is.
fn mask_millis(time: &str) -> Value {
    let is_millis = time.len() == 13 && time.parse::<u64>().is_ok();
    json!(if is_millis { "<milliseconds>" } else { time })
}
