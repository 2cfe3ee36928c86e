//! Parsers for flag values. Each error says what to write instead.

use std::time::Duration;

use tracing::level_filters::LevelFilter;

use crate::model::{is_dns_label, is_label_value};

type Parsed<T> = Result<T, &'static str>;

/// Far beyond any use, and far below where adding to the clock would overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

fn checked(text: &str, valid: bool, remedy: &'static str) -> Parsed<String> {
    valid.then(|| text.to_owned()).ok_or(remedy)
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const REMEDY: &str = "write a duration of at most a year, with its unit, such as 30s or 2m";
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(REMEDY.into()),
        Err(cause) => Err(format!("{REMEDY} ({cause})")),
    }
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "write a duration above zero, such as 10s".into())
}

pub(crate) fn rate(text: &str) -> Parsed<f64> {
    crate::tasks::parse_rate(text).ok_or("write a number from 0.001 to 1000000, such as 20 or 0.5")
}

pub(crate) fn count(text: &str) -> Parsed<u32> {
    text.parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or("write a whole number above zero")
}

pub(crate) fn share(text: &str) -> Parsed<f64> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("write a number from 0 to 1")
}

pub(crate) fn boolean(text: &str) -> Parsed<bool> {
    crate::model::parse_bool(text).ok_or("write true or false")
}

pub(crate) fn namespace(text: &str) -> Parsed<String> {
    let text = text.trim();
    checked(
        text,
        is_dns_label(text),
        "write the name of a Kubernetes namespace",
    )
}

pub(crate) fn slice_manager(text: &str) -> Parsed<String> {
    let text = text.trim();
    checked(
        text,
        !text.is_empty() && is_label_value(text),
        "write the value of the slices' label endpointslice.kubernetes.io/managed-by",
    )
}

pub(crate) fn region(text: &str) -> Parsed<String> {
    checked(
        text,
        is_dns_label(text),
        "write an AWS region, such as us-west-2",
    )
}

pub(crate) fn cloud_map_namespace(text: &str) -> Parsed<String> {
    let valid = (1..=255).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_graphic())
        && !text.starts_with("arn:");
    checked(
        text,
        valid,
        "write the namespace's name, not its ARN: 1 to 255 ASCII characters without spaces",
    )
}

pub(crate) fn role_arn(text: &str) -> Parsed<String> {
    let valid = text.starts_with("arn:") && text.contains(":role/");
    checked(
        text,
        valid,
        "write a role's ARN, such as arn:aws:iam::111122223333:role/cloudmap-mcs",
    )
}

pub(crate) fn url(text: &str) -> Parsed<String> {
    let valid = text.parse::<http::Uri>().is_ok_and(|url| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some()
    });
    checked(
        text,
        valid,
        "write a URL that starts with https:// or http://",
    )
}

pub(crate) fn zone_id(text: &str) -> Parsed<(String, String)> {
    text.trim()
        .split_once('=')
        .filter(|(name, id)| {
            [name, id]
                .iter()
                .all(|part| !part.is_empty() && is_label_value(part))
        })
        .map(|(name, id)| (name.into(), id.into()))
        .ok_or("write a zone's name and id, such as us-west-2a=usw2-az1")
}

pub(crate) fn tag(text: &str) -> Parsed<(String, String)> {
    text.split_once('=')
        .filter(|(key, value)| {
            (1..=128).contains(&key.chars().count())
                && value.chars().count() <= 256
                && !key.starts_with("aws:")
        })
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write KEY=VALUE, with at most 128 and 256 characters and no aws: prefix")
}

pub(crate) fn log_level(text: &str) -> Parsed<LevelFilter> {
    let named = text.starts_with(char::is_alphabetic);
    text.parse()
        .ok()
        .filter(|_| named)
        .ok_or("write error, warn, info or debug")
}

/// zap takes a name, or a number that grows with the verbosity.
pub(crate) fn zap_level(text: &str) -> Parsed<LevelFilter> {
    match text.parse::<u32>() {
        Ok(0) => Ok(LevelFilter::INFO),
        Ok(_) => Ok(LevelFilter::DEBUG),
        Err(_) if text == "panic" => Ok(LevelFilter::ERROR),
        Err(_) => log_level(text),
    }
}
