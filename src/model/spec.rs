//! `MCS_SPEC`: what the AWS controller's attributes cannot carry. The format is shared between
//! clusters and releases; docs/formats.md specifies it.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use super::names::{is_label_value, is_qualified_name};
use super::{IpFamily, Metadata, Port, printable};
use crate::api::ServiceType;

const FORMAT: &str = "1";
/// What remains of an instance's 5,000 characters beside the longest other attributes and the header.
pub const MAX_ENCODED: usize = 3600;
/// Bounds what a compressed spec may unpack to.
pub const MAX_DECODED: usize = 64 * 1024;
/// Up to here a spec stays readable in the AWS console.
const LONGEST_PLAIN: usize = 900;

/// One cluster's description of a service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    #[serde(rename = "type")]
    pub service_type: ServiceType,
    /// When the ServiceExport was created, in Unix milliseconds.
    pub created: i64,
    #[serde(default)]
    pub ports: Vec<Port>,
    #[serde(default)]
    pub ip_families: Vec<IpFamily>,
    #[serde(flatten)]
    pub routing: Routing,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub labels: Metadata,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub annotations: Metadata,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    /// For readers that have no beacon of this cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cluster_drained: bool,
}

/// How a Service chooses among its endpoints.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Routing {
    /// Present with `ClientIP` affinity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affinity_seconds: Option<i32>,
    /// `internalTrafficPolicy: Local`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub node_local: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic_distribution: Option<Arc<str>>,
}

/// A spec as its instances carry it. Among one cluster's, the highest counter is current.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Published {
    pub counter: u64,
    pub spec: Arc<Spec>,
}

pub fn encode(uid: &str, published: &Published) -> String {
    format!(
        "{FORMAT};{uid};{};{}",
        published.counter,
        payload(&published.spec)
    )
}

fn payload(spec: &Spec) -> String {
    // Strings, numbers and maps with string keys always serialise.
    let json = serde_json::to_string(spec).unwrap_or_default();
    if json.len() <= LONGEST_PLAIN && json.bytes().all(|byte| byte.is_ascii_graphic()) {
        return json;
    }
    BASE64.encode(miniz_oxide::deflate::compress_to_vec(json.as_bytes(), 9))
}

/// The writer's UID, which every format keeps in second place, and the spec if it can be read.
pub fn decode(text: &str) -> (Option<&str>, Option<Published>) {
    let mut fields = text.splitn(4, ';');
    let format = fields.next().filter(|format| format.parse::<u32>().is_ok());
    let uid = format
        .and(fields.next())
        .filter(|uid| !uid.is_empty() && is_label_value(uid));
    let mut read = || {
        let counter = fields.next()?.parse().ok()?;
        let spec = read_payload(fields.next()?).filter(Spec::is_valid)?;
        Some(Published {
            counter,
            spec: Arc::new(spec),
        })
    };
    (
        uid,
        if format == Some(FORMAT) && uid.is_some() {
            read()
        } else {
            None
        },
    )
}

fn read_payload(payload: &str) -> Option<Spec> {
    if payload.starts_with('{') {
        return serde_json::from_str(payload).ok();
    }
    let packed = BASE64.decode(payload).ok()?;
    let json = miniz_oxide::inflate::decompress_to_vec_with_limit(&packed, MAX_DECODED).ok()?;
    serde_json::from_slice(&json).ok()
}

fn is_label(key: &str, value: &str) -> bool {
    is_qualified_name(key) && is_label_value(value)
}

fn is_annotation_key(key: &str) -> bool {
    is_qualified_name(&key.to_ascii_lowercase())
}

impl Spec {
    /// Whether an API server would take an import made from it.
    fn is_valid(&self) -> bool {
        let names: BTreeSet<_> = self.ports.iter().map(|port| &port.name).collect();
        let numbers: BTreeSet<_> = self.ports.iter().map(Port::number).collect();
        let families: BTreeSet<_> = self.ip_families.iter().collect();
        self.ports.iter().all(Port::is_valid)
            && names.len() == self.ports.len()
            && numbers.len() == self.ports.len()
            && families.len() == self.ip_families.len()
            && self
                .routing
                .affinity_seconds
                .is_none_or(|seconds| (1..=86400).contains(&seconds))
            && self
                .routing
                .traffic_distribution
                .as_deref()
                .is_none_or(is_qualified_name)
            && self.labels.iter().all(|(key, value)| is_label(key, value))
            && self.annotations.keys().all(|key| is_annotation_key(key))
    }

    fn fits(&self) -> bool {
        let unpacked = serde_json::to_vec(self).map_or(usize::MAX, |json| json.len());
        unpacked <= LONGEST_PLAIN || unpacked <= MAX_DECODED && payload(self).len() <= MAX_ENCODED
    }

    /// Drops what cannot be exported, and says so. The rest goes out, so that endpoints stay current.
    pub fn make_exportable(&mut self) -> Option<String> {
        let mut invalid = Vec::new();
        invalid.extend(
            self.labels
                .extract_if(.., |key, value| !is_label(key, value)),
        );
        invalid.extend(
            self.annotations
                .extract_if(.., |key, _| !is_annotation_key(key)),
        );
        if self.fits() {
            let (key, _) = invalid.first()?;
            return Some(format!(
                "The exported label or annotation \"{}\" is not valid in Kubernetes and was left out. Correct \
                 spec.exportedLabels or spec.exportedAnnotations",
                printable(key)
            ));
        }
        let mut left_out = "annotations";
        self.annotations.clear();
        if !self.fits() {
            left_out = "labels and annotations";
            self.labels.clear();
        }
        while !self.fits() && !self.ports.is_empty() {
            left_out = "labels, annotations and last ports";
            self.ports.truncate(self.ports.len() * 9 / 10);
        }
        Some(format!(
            "Ports, labels and annotations exceed the limit of {MAX_ENCODED} characters after compression \
             ({MAX_DECODED} bytes before) that Cloud Map's 5000 for an instance leave, so the {left_out} were \
             left out. Export fewer or shorter ones"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::spec;

    fn noise(length: usize) -> String {
        let mut random = fastrand::Rng::with_seed(1);
        (0..length).map(|_| random.alphanumeric()).collect()
    }

    #[test]
    fn fields_of_later_releases_are_ignored_and_later_formats_still_name_their_writer() {
        let (uid, published) = decode(r#"1;u-1;7;{"type":"Headless","created":5,"colour":"red"}"#);
        assert_eq!((uid, published.unwrap().counter), (Some("u-1"), 7));
        assert_eq!(decode("2;u-1;anything"), (Some("u-1"), None));
        assert_eq!(decode("garbage"), (None, None));
    }

    #[test]
    fn a_spec_that_unpacks_beyond_the_limit_is_unreadable() {
        let mut huge = spec(0, &[]);
        huge.annotations.insert("a".into(), "x".repeat(MAX_DECODED));
        let text = encode(
            "u",
            &Published {
                counter: 1,
                spec: Arc::new(huge),
            },
        );
        assert!(text.len() < MAX_ENCODED);
        assert_eq!(decode(&text), (Some("u"), None));
    }

    #[test]
    fn what_does_not_fit_is_left_out_and_the_message_names_the_limit() {
        let mut large = spec(0, &[("http", 80)]);
        large.labels.insert("team".into(), "a".into());
        large.annotations.insert("a".into(), noise(2500));
        assert_eq!(large.make_exportable(), None);
        large.annotations.insert("a".into(), noise(6000));
        assert!(large.make_exportable().unwrap().contains("3600"));
        assert_eq!(
            (
                large.annotations.len(),
                large.labels.len(),
                large.ports.len()
            ),
            (0, 1, 1)
        );
    }

    #[test]
    fn an_invalid_label_is_left_out_alone() {
        let mut spec = spec(0, &[]);
        spec.labels
            .extend([("good".into(), "a".into()), ("bad key".into(), "a".into())]);
        assert!(spec.make_exportable().unwrap().contains("bad key"));
        assert_eq!(spec.labels.keys().collect::<Vec<_>>(), ["good"]);
    }
}
