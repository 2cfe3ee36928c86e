//! `via: load-balancer`: the export as other clusters get it, with a balancer's addresses for endpoints.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use crate::model::{Binding, Endpoint, IpFamily, LocalExport, Port, Share, Target};

/// What the status of a Service says of its load balancer.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Balancer {
    pub addresses: BTreeSet<IpAddr>,
    /// Of the entries that have no address.
    pub hosts: BTreeSet<String>,
}

/// What lookups have made of a balancer's host names.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Resolved {
    /// Absent until a lookup has succeeded.
    pub addresses: Option<BTreeSet<IpAddr>>,
    /// Why the latest one failed.
    pub error: Option<String>,
}

/// The balancer's addresses that Cloud Map holds, as an earlier leader wrote them.
pub(crate) fn published(share: &Share) -> BTreeSet<IpAddr> {
    let is_balancer = share
        .spec()
        .is_some_and(|spec| spec.offer.via_load_balancer);
    let targets = share.targets.iter().filter(|_| is_balancer);
    targets.map(|target| target.endpoint.address).collect()
}

/// An internal balancer's IPv6 addresses are global too, so those tell nothing.
fn is_public(address: IpAddr) -> bool {
    let IpAddr::V4(v4) = address else {
        return false;
    };
    let is_reserved = matches!(
        v4.octets(),
        [100, 64..=127, ..] | [198, 18..=19, ..] | [240..=255, ..]
    );
    !v4.is_private() && !v4.is_documentation() && !is_reserved
}

pub(super) fn warn_if_public(export: &LocalExport) -> Option<String> {
    let mut addresses = export.targets.iter().map(|one| one.endpoint.address);
    (export.spec.offer.via_load_balancer && addresses.any(is_public)).then(|| {
        "The load balancer has public addresses, so it may be open to the internet. If that is not meant, create the \
         Service again with the annotations in docs/load-balancers.md"
            .into()
    })
}

/// Replaces the pods. `balancer` is absent if the Service has another type.
pub(crate) fn in_place_of_pods(
    mut export: LocalExport,
    balancer: Option<&Balancer>,
    resolved: &Resolved,
) -> LocalExport {
    let given = balancer.iter().flat_map(|balancer| &balancer.addresses);
    let all: BTreeSet<_> = given
        .chain(resolved.addresses.iter().flatten())
        .copied()
        .collect();
    let is_usable = |address: &IpAddr| {
        Endpoint::is_routable(*address) && export.spec.ip_families.contains(&IpFamily::of(*address))
    };
    let usable: Vec<_> = all.iter().copied().filter(is_usable).collect();
    let problem = match (balancer, &resolved.error, all.first()) {
        (None, ..) => Some("The Service has no load balancer, so no endpoint is exported. Give it the type LoadBalancer".into()),
        (_, Some(error), _) => Some(format!(
            "The load balancer's name cannot be resolved, so any last addresses stay: {error}. A new name takes some \
             minutes; after that, check the controller's DNS"
        )),
        (_, _, None) => Some("The Service has no load balancer yet, so no endpoint is exported. If that lasts, see the Service's Events".into()),
        (_, _, Some(first)) => usable.is_empty().then(|| {
            format!("The load balancer has no unicast address of the Service's IP families, only such as {first}, so no endpoint is exported. Correct its address type")
        }),
    };

    let any_pod =
        |test: fn(&Endpoint) -> bool| export.targets.iter().any(|pod| test(&pod.endpoint));
    let ready = any_pod(|pod| pod.ready);
    // kube-proxy falls back on such an endpoint, as it would on the pods themselves.
    let terminating = !ready && any_pod(|pod| pod.serving && pod.terminating);
    let bind = |port: &Port| Binding {
        name: port.name.clone(),
        protocol: port.protocol,
        service_port: port.port,
        target_port: port.port.to_string().into(),
        endpoint_port: port.port,
    };
    let bindings: BTreeSet<_> = export.spec.ports.iter().map(bind).collect();
    let bindings: Arc<[_]> = bindings.into_iter().collect();
    let target = |address| Target {
        endpoint: Endpoint {
            serving: ready || terminating,
            terminating,
            ..Endpoint::new(address, ready)
        },
        bindings: bindings.clone(),
    };
    let served = usable.into_iter().filter(|_| !bindings.is_empty());
    export.targets = served.map(target).collect();
    let sentences: Vec<_> = problem.into_iter().chain(export.left_out.take()).collect();
    export.left_out = (!sentences.is_empty()).then(|| sentences.join(". "));
    export
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::export;

    fn addresses(texts: &[&str]) -> BTreeSet<IpAddr> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    fn balancer(texts: &[&str]) -> Balancer {
        Balancer {
            addresses: addresses(texts),
            hosts: BTreeSet::new(),
        }
    }

    #[test]
    fn the_addresses_serve_at_the_services_ports_while_a_pod_is_ready() {
        let resolved = Resolved {
            addresses: Some(addresses(&["192.0.2.2", "fd00::2"])),
            error: None,
        };
        for (pods, ready) in [
            (export(&[1], &[2]), true),
            (export(&[], &[2]), false),
            (export(&[], &[]), false),
        ] {
            let export = in_place_of_pods(pods, Some(&balancer(&["192.0.2.1"])), &resolved);
            let summary = |one: &Target| {
                let port = one.bindings[0].endpoint_port;
                (
                    format!("{}:{port}", one.endpoint.address),
                    one.endpoint.ready,
                )
            };
            let expected = ["192.0.2.1:80", "192.0.2.2:80"].map(|place| (place.to_owned(), ready));
            assert_eq!(Vec::from_iter(export.targets.iter().map(summary)), expected);
            assert_eq!(export.left_out, None);
        }
    }

    #[test]
    fn only_a_balancer_with_a_public_address_is_warned_of() {
        for (address, is_balancer, warns) in [
            ("52.1.2.3", true, true),
            ("52.1.2.3", false, false),
            ("172.31.0.1", true, false),
            ("100.64.0.1", true, false),
            ("100.128.0.1", true, true),
        ] {
            let mut pods = export(&[1], &[]);
            Arc::make_mut(&mut pods.spec).offer.via_load_balancer = is_balancer;
            let export = in_place_of_pods(pods, Some(&balancer(&[address])), &Resolved::default());
            assert_eq!(warn_if_public(&export).is_some(), warns, "{address}");
        }
    }

    #[test]
    fn without_a_usable_address_no_pod_is_exported_and_the_cause_is_named() {
        for (balancer, error, words) in [
            (None, None, "type LoadBalancer"),
            (Some(balancer(&[])), None, "no load balancer yet"),
            (
                Some(balancer(&[])),
                Some("no such name".into()),
                "no such name",
            ),
            (
                Some(balancer(&["127.0.0.1", "fd00::1"])),
                None,
                "no unicast address",
            ),
        ] {
            let resolved = Resolved {
                addresses: None,
                error,
            };
            let export = in_place_of_pods(export(&[1], &[]), balancer.as_ref(), &resolved);
            assert!(
                export.targets.is_empty() && export.left_out.unwrap().contains(words),
                "{words}"
            );
        }
    }
}
