//! What records carry for clients that ask Cloud Map themselves: custom attributes, and `MCS_ROUTABLE`.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::format::attributes::{Attributes, MAX_VALUE, ROUTABLE, is_ours, size};
use crate::model::policy::{Weight, quoted};
use crate::model::{EndpointKey, LocalExport, PortTarget, Target};

/// What a record's own attributes leave of Cloud Map's 30, for custom ones and the pieces of the spec.
const FREE_ATTRIBUTES: usize = 7;
/// These leave the spec two pieces, which hold a copy of the attributes too.
const MAX_COUNT: usize = FREE_ATTRIBUTES - 2;
const MAX_SIZE: usize = 800;
const MAX_KEY: usize = 255;
/// The spec's version, UID and counter.
const SPEC_HEADER: usize = 64;

/// The value of the annotation `attributes`. The error is the remedy.
pub(crate) fn parse(text: &str) -> Result<Attributes, String> {
    let mut attributes = Attributes::new();
    let pairs = text.split([',', '\n']).map(str::trim);
    for pair in pairs.filter(|pair| !pair.is_empty()).take(MAX_COUNT + 1) {
        let (key, value) = pair
            .split_once('=')
            .ok_or("write key=value, with commas between the pairs")?;
        let key = key.trim();
        if attributes.insert(key.into(), value.trim().into()).is_some() {
            return Err(format!("give the key {} once", quoted(key)));
        }
    }
    check(&attributes).map(|()| attributes)
}

/// Whether Cloud Map takes them, beside ours.
pub(crate) fn check(attributes: &Attributes) -> Result<(), String> {
    if attributes.len() > MAX_COUNT || size(attributes) > MAX_SIZE {
        return Err(format!(
            "write at most {MAX_COUNT} attributes, of {MAX_SIZE} characters together. Cloud Map has no room for more"
        ));
    }
    for (key, value) in attributes {
        let remedy = if is_ours(key) || key.starts_with("AWS_") {
            "belongs to Cloud Map or to the controller; choose another"
        } else if !(1..=MAX_KEY).contains(&key.len())
            || !key.bytes().all(|byte| byte.is_ascii_graphic())
        {
            "must have 1 to 255 ASCII characters, without spaces"
        } else if !value.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            "needs a value in printable ASCII"
        } else {
            continue;
        };
        return Err(format!("the key {} {remedy}", quoted(key)));
    }
    Ok(())
}

/// What these attributes leave of the `usual` room for a spec's payload.
pub(crate) fn room_for_spec(attributes: &Attributes, usual: usize) -> usize {
    let pieces = FREE_ATTRIBUTES.saturating_sub(attributes.len());
    let taken = size(attributes) + ROUTABLE.len() + "false".len();
    usual
        .saturating_sub(taken)
        .min((pieces * MAX_VALUE).saturating_sub(SPEC_HEADER))
}

/// The endpoints that are ready, not drained and within the weight, which counts for each port and
/// family. `None` unless the export is meant for AWS clients.
pub(super) fn routable(export: &LocalExport, chooser: &str) -> Option<BTreeSet<EndpointKey>> {
    let spec = &export.spec;
    spec.offer.attributes.as_ref()?;
    let is_offered =
        |target: &PortTarget| target.endpoint.ready && !spec.drained && !spec.cluster_drained;
    let mut pools: BTreeMap<_, Vec<PortTarget>> = BTreeMap::new();
    for target in export
        .targets
        .iter()
        .flat_map(Target::by_port)
        .filter(is_offered)
    {
        let port = target.binding.as_ref().map(|binding| binding.name.clone());
        pools
            .entry((port, target.endpoint.family()))
            .or_default()
            .push(target);
    }
    let weight = spec.traffic.weight.min(spec.traffic.cluster_weight);
    let mut keys = BTreeSet::new();
    for mut pool in pools.into_values() {
        let socket = |target: &PortTarget| {
            let port = target.binding.as_ref().map_or(0, |one| one.endpoint_port);
            (target.endpoint.address, port)
        };
        let chosen = weight.select(Weight::FULL, chooser, pool.iter().map(socket));
        pool.retain(|target| chosen.contains(&socket(target)));
        keys.extend(pool.iter().map(PortTarget::key));
    }
    Some(keys)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::fixtures::{export, identity, spec, target};
    use crate::model::format::tests::fixtures::record;
    use crate::model::format::{Content, Instance};

    #[test]
    fn only_what_cloud_map_takes_beside_our_own_is_accepted() {
        let parsed = parse(" stage = prod,\n note=a b=c\nempty=,").unwrap();
        let pairs = [("empty", ""), ("note", "a b=c"), ("stage", "prod")];
        assert_eq!(
            parsed,
            pairs.map(|(key, value)| (key.into(), value.into())).into()
        );
        for (text, words) in [
            ("stage", "key=value"),
            ("a=1,a=2", "once"),
            ("=1", "1 to 255"),
            ("a b=1", "without spaces"),
            ("a=größe", "ASCII"),
            ("READY=true", "belongs to"),
            ("MCS_ROUTABLE=true", "belongs to"),
            ("AWS_INSTANCE_CNAME=x", "belongs to"),
            ("a=,b=,c=,d=,e=,f=", "at most 5"),
            (&format!("a={}", "x".repeat(MAX_SIZE)), "800"),
        ] {
            let remedy = parse(text).unwrap_err();
            assert!(remedy.contains(words), "{text}: {remedy}");
        }
    }

    #[test]
    fn a_rewrite_drops_our_old_attributes_and_keeps_those_of_others() {
        let content = |text: &str| {
            let mut spec = spec(1, &[("http", 80)]);
            spec.offer.attributes = parse(text).ok();
            Content::Record(record(&spec, 1, Some(target(1, true))))
        };
        let (writer, old) = (identity("a"), content("old=1"));
        let mut stored = old.encode(&writer, 1, None);
        stored.extend(parse("theirs=1,both=1").unwrap());
        let stored = Instance::new("id", &stored, Some(old));
        let mut written = content("both=2").encode(&writer, 2, Some(&stored));
        written.retain(|key, _| !is_ours(key));
        assert_eq!(Ok(written), parse("theirs=1,both=2"));
    }

    #[test]
    fn a_drain_or_the_lower_weight_limits_what_is_routable() {
        let mut export = export(&[1, 2, 3, 4], &[5]);
        assert_eq!(routable(&export, "a"), None);
        for (drains, weights, expected) in [
            ((false, false), (100, 100), 4),
            ((true, false), (100, 100), 0),
            ((false, true), (100, 100), 0),
            ((false, false), (50, 100), 2),
            ((false, false), (50, 1), 1),
            ((false, false), (0, 100), 0),
        ] {
            let spec = Arc::make_mut(&mut export.spec);
            spec.offer.attributes = Some(Attributes::new());
            (spec.drained, spec.cluster_drained) = drains;
            spec.traffic.weight = weights.0.try_into().unwrap();
            spec.traffic.cluster_weight = weights.1.try_into().unwrap();
            let keys = routable(&export, "a").unwrap();
            assert_eq!(keys.len(), expected, "{drains:?} {weights:?}");
            assert!(!keys.contains(&target(5, false).key()));
        }
    }
}
