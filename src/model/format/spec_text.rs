//! A spec as text, for the attribute `MCS_SPEC`. docs/formats.md specifies it.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;

use super::instances::custom;
use crate::model::spec::{Published, Spec, is_annotation_key, is_label};
use crate::model::{is_label_value, printable};

const FORMAT: &str = "1";
/// What remains of an instance's 5,000 characters beside the longest other attributes and the header.
const MAX_ENCODED: usize = 3600;
/// Bounds what a compressed spec may unpack to.
const MAX_DECODED: usize = 64 * 1024;
/// Up to here a spec stays readable in the AWS console.
const LONGEST_PLAIN: usize = 900;

pub(crate) fn encode(uid: &str, published: &Published) -> String {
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
pub(crate) fn decode(text: &str) -> (Option<&str>, Option<Published>) {
    let mut fields = text.splitn(4, ';');
    let format = fields.next().filter(|format| format.parse::<u32>().is_ok());
    let uid = format
        .and(fields.next())
        .filter(|uid| !uid.is_empty() && is_label_value(uid));
    let published = match (format, uid, fields.next(), fields.next()) {
        (Some(FORMAT), Some(_), Some(counter), Some(payload)) => read_published(counter, payload),
        _ => None,
    };
    (uid, published)
}

fn read_published(counter: &str, payload: &str) -> Option<Published> {
    Some(Published {
        counter: counter.parse().ok()?,
        spec: Arc::new(read_payload(payload).filter(Spec::is_valid)?),
    })
}

fn read_payload(payload: &str) -> Option<Spec> {
    if payload.starts_with('{') {
        return serde_json::from_str(payload).ok();
    }
    let packed = BASE64.decode(payload).ok()?;
    let json = miniz_oxide::inflate::decompress_to_vec_with_limit(&packed, MAX_DECODED).ok()?;
    serde_json::from_slice(&json).ok()
}

pub(crate) fn fits(spec: &Spec) -> bool {
    let unpacked = serde_json::to_vec(spec).map_or(usize::MAX, |json| json.len());
    unpacked <= LONGEST_PLAIN || unpacked <= MAX_DECODED && payload(spec).len() <= room(spec)
}

fn room(spec: &Spec) -> usize {
    let attributes = spec.offer.attributes.as_ref();
    attributes.map_or(MAX_ENCODED, |attributes| {
        custom::room_for_spec(attributes, MAX_ENCODED)
    })
}

/// Drops what cannot be exported, and says so. The rest goes out, so that endpoints stay current.
pub(crate) fn make_exportable(spec: &mut Spec) -> Option<String> {
    let labels = (spec.labels).extract_if(.., |key, value| !is_label(key, value));
    let annotations = (spec.annotations).extract_if(.., |key, _| !is_annotation_key(key));
    let invalid = Vec::from_iter(labels.chain(annotations));
    if fits(spec) {
        let (key, _) = invalid.first()?;
        return Some(format!(
            "The exported label or annotation \"{}\" is not valid in Kubernetes and was left out. Correct \
                 spec.exportedLabels or spec.exportedAnnotations",
            printable(key)
        ));
    }
    let (room, mut left_out) = (room(spec), "annotations");
    spec.annotations.clear();
    if !fits(spec) {
        left_out = "labels and annotations";
        spec.labels.clear();
    }
    while !fits(spec) && !spec.ports.is_empty() {
        left_out = "labels, annotations and last ports";
        spec.ports.truncate(spec.ports.len() * 9 / 10);
    }
    Some(format!(
        "Ports, labels and annotations exceed the limit of {room} characters after compression \
             ({MAX_DECODED} bytes before) that Cloud Map's 5000 for an instance leave, so the {left_out} were \
             left out. Export fewer or shorter ones"
    ))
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
        assert_eq!(make_exportable(&mut large), None);
        large.annotations.insert("a".into(), noise(6000));
        assert!(make_exportable(&mut large).unwrap().contains("3600"));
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
        assert!(make_exportable(&mut spec).unwrap().contains("bad key"));
        assert_eq!(spec.labels.keys().collect::<Vec<_>>(), ["good"]);
    }
}
