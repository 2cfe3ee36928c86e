//! The annotations that say what an export holds: `ports`, `via`, `attributes` and `format`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::invalid::Invalid;
use super::settings::Settings;
use crate::api::{ServiceType, marks};
use crate::model::format::custom;
use crate::model::policy::quoted;
use crate::model::spec::{Offer, Spec};
use crate::model::{Metadata, Port};

/// Drops the ports that are not asked for, and sets the spec's offer.
pub(super) fn apply(settings: &mut Settings, spec: &mut Spec) -> Result<(), Invalid> {
    let names = |last: &Spec| Some(last.ports.iter().map(|port| port.name.clone()).collect());
    if let Some(names) = settings.gate(marks::PORTS, |text| ports(text, &spec.ports), names)? {
        spec.ports.retain(|port| names.contains(&port.name));
    }
    let via_load_balancer = settings.gate(
        marks::VIA,
        |text| is_via_load_balancer(text, spec.service_type),
        |last| Some(last.offer.via_load_balancer),
    )?;
    let attributes = settings.optional(marks::ATTRIBUTES, custom::parse, |last| {
        let attributes = last.offer.attributes.clone();
        attributes.filter(|attributes| custom::check(attributes).is_ok())
    })?;
    // A typing error must not take instances away from the programs that read them.
    let instances = settings.optional(marks::FORMAT, instances_format, |_| Some(()))?;
    spec.offer = Offer {
        via_load_balancer: via_load_balancer == Some(true),
        attributes: attributes.or(instances.map(|()| Metadata::new())),
    };
    Ok(())
}

/// The names of the ports that `text` lists by name or number.
fn ports(text: &str, all: &[Port]) -> Result<BTreeSet<Arc<str>>, String> {
    let remedy = || {
        let name = |port: &Port| match &*port.name {
            "" => port.port.to_string(),
            name => name.into(),
        };
        let known: Vec<_> = all.iter().take(10).map(name).collect();
        format!(
            "list names or numbers of the Service's ports, which are: {}",
            known.join(", ")
        )
    };
    let mut names = BTreeSet::new();
    let words = text.split(|c: char| c == ',' || c.is_whitespace());
    for word in words.filter(|word| !word.is_empty()) {
        let is_meant =
            |port: &&Port| port.name.eq_ignore_ascii_case(word) || word.parse() == Ok(port.port);
        let meant: Vec<_> = all.iter().filter(is_meant).collect();
        if meant.is_empty() {
            return Err(format!("there is no port {}; {}", quoted(word), remedy()));
        }
        names.extend(meant.into_iter().map(|port| port.name.clone()));
    }
    Some(names)
        .filter(|names| !names.is_empty())
        .ok_or_else(remedy)
}

fn is_via_load_balancer(text: &str, service_type: ServiceType) -> Result<bool, &'static str> {
    match text
        .to_ascii_lowercase()
        .replace(['-', '_', ' '], "")
        .as_str()
    {
        "loadbalancer" if service_type == ServiceType::Headless => Err(
            "the Service is headless, so it has no load balancer; create it again with the type LoadBalancer",
        ),
        "loadbalancer" => Ok(true),
        "pods" => Ok(false),
        _ => Err("write load-balancer or pods"),
    }
}

fn instances_format(text: &str) -> Result<(), &'static str> {
    let is_instances = text.eq_ignore_ascii_case("instances");
    is_instances
        .then_some(())
        .ok_or("write instances, or remove the annotation to follow --cloud-map-format")
}

#[cfg(test)]
mod tests {
    use super::super::settings::LastPublished;
    use super::*;
    use crate::model::fixtures::spec;
    use crate::model::policy::Annotations;

    fn offered(
        pairs: &[(&str, &str)],
        last: Option<&Spec>,
    ) -> Result<(Spec, Vec<String>), Invalid> {
        let mut spec = spec(1, &[("http", 80), ("grpc", 90), ("metrics", 9090)]);
        let last = LastPublished {
            spec: last.cloned().map(Arc::new),
            cluster: None,
        };
        let annotations = Annotations::of(pairs);
        let mut settings = Settings::new(&annotations, Some(&last));
        apply(&mut settings, &mut spec)?;
        Ok((spec, settings.explained_faults()))
    }

    #[test]
    fn ports_are_chosen_by_name_or_number() {
        for (text, expected) in [
            ("http,grpc", &[80, 90][..]),
            (" GRPC , 80,", &[80, 90]),
            ("9090", &[9090]),
        ] {
            let (spec, faults) = offered(&[("ports", text)], None).unwrap();
            assert_eq!(
                Vec::from_iter(spec.ports.iter().map(|port| port.port)),
                expected
            );
            assert!(faults.is_empty(), "{faults:?}");
        }
        for text in ["", "http,gprc", "8080"] {
            let refused = offered(&[("ports", text)], None);
            let names_them = |fault: &str| fault.ends_with("http, grpc, metrics");
            assert!(
                matches!(&refused, Err(Invalid::BadAnnotation(fault)) if names_them(fault)),
                "{refused:?}"
            );
        }
    }

    #[test]
    fn a_bad_value_keeps_the_last_and_without_one_only_attributes_are_exported_without() {
        let good = [
            ("ports", "http"),
            ("via", "LoadBalancer"),
            ("attributes", "stage=prod"),
        ];
        let last = offered(&good, None).unwrap().0;
        assert!(last.offer.via_load_balancer && last.offer.attributes.is_some());
        for (index, (key, _)) in good.iter().enumerate() {
            let mut pairs = good;
            pairs[index].1 = "?";
            let (kept, faults) = offered(&pairs, Some(&last)).unwrap();
            assert!(kept == last && faults[0].contains(key), "{key}");
            assert_eq!(offered(&pairs, None).is_ok(), *key == "attributes", "{key}");
        }
    }
}
