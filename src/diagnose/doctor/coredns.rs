//! Whether CoreDNS can serve `clusterset.local`.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use super::finding::{Finding, Outcome};
use super::rbac;
use super::rbac::{MCS, WATCH};
use crate::diagnose::kubernetes::{Kubernetes, ReadError, ReadResult, if_allowed};
use crate::model::printable;

const NAMESPACE: &str = "kube-system";
const NAME: &str = "coredns";
const ZONE: &str = "clusterset.local";
/// The first whose `kubernetes` plugin has the `multicluster` option.
const MIN_VERSION: [u32; 3] = [1, 12, 2];

#[derive(Debug, Default, PartialEq, Eq)]
struct Corefile {
    /// Among the zones of the `kubernetes` plugin.
    zone: bool,
    /// In that plugin's block.
    option: bool,
    /// The separate plugin, which needs an image that has it.
    plugin: bool,
    /// It pulls in files that cannot be seen from here.
    imports: bool,
}

impl Corefile {
    fn parse(text: &str) -> Self {
        let (mut found, mut blocks) = (Self::default(), Vec::new());
        for line in text.lines() {
            let words: Vec<_> = line
                .split('#')
                .next()
                .unwrap_or_default()
                .split_whitespace()
                .collect();
            let Some(&directive) = words.first() else {
                continue;
            };
            let names_zone = words.iter().any(|word| word.trim_end_matches('.') == ZONE);
            match (directive, blocks.last()) {
                ("kubernetes", _) => found.zone |= names_zone,
                ("multicluster", Some(&"kubernetes")) => found.option |= names_zone,
                ("multicluster", _) => found.plugin = true,
                ("import", _) => found.imports = true,
                _ => {}
            }
            for word in words {
                match word {
                    "}" => blocks.truncate(blocks.len().saturating_sub(1)),
                    _ if word.ends_with('{') => blocks.push(directive),
                    _ => {}
                }
            }
        }
        found
    }
}

fn version(image: &str) -> Option<[u32; 3]> {
    let (_, tag) = image
        .split('@')
        .next()?
        .rsplit('/')
        .next()?
        .split_once(':')?;
    let mut numbers = tag
        .trim_start_matches('v')
        .split(['.', '-', '+', '_'])
        .map(|part| part.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

fn judge(image: &str, corefile: &str) -> Finding {
    let (corefile, version) = (Corefile::parse(corefile), version(image));
    let name = match version {
        Some([major, minor, patch]) => format!("CoreDNS {major}.{minor}.{patch}"),
        None => format!("CoreDNS ({})", printable(image)),
    };
    let configure = "Add `clusterset.local` to the zones of the `kubernetes` plugin in the ConfigMap kube-system/coredns, and the line `multicluster clusterset.local` to its block (docs/dns.md)";
    if corefile.plugin {
        Finding::ok(format!(
            "{name} is set up for the separate multicluster plugin, which its image must have"
        ))
    } else if version.is_some_and(|version| version < MIN_VERSION) {
        Finding::fail(
            format!("{name} is too old to serve {ZONE}"),
            "Upgrade it to 1.12.2 or later, then change its Corefile (docs/dns.md)",
        )
    } else if !corefile.zone || !corefile.option {
        let lack = if corefile.option {
            "the zone"
        } else {
            "the multicluster line for"
        };
        Finding::fail(
            format!("the Corefile of {name} lacks {lack} {ZONE}, so those names do not resolve"),
            configure,
        )
        .only_warn_if(corefile.imports)
    } else if version.is_none() {
        Finding::warn(
            format!("{name} is set up for {ZONE}, but its tag does not tell its version"),
            "Make sure that it is 1.12.2 or later",
        )
    } else {
        Finding::ok(format!("{name} is set up for {ZONE}"))
    }
}

/// What CoreDNS's image and Corefile say, and its service account.
async fn read(kubernetes: &Kubernetes) -> ReadResult<(Finding, String)> {
    let deployments = Api::<Deployment>::namespaced(kubernetes.client(), NAMESPACE);
    let config_maps = Api::<ConfigMap>::namespaced(kubernetes.client(), NAMESPACE);
    let (deployment, config) = tokio::try_join!(
        kubernetes.call("CoreDNS's Deployment", deployments.get(NAME)),
        kubernetes.call("CoreDNS's ConfigMap", config_maps.get(NAME)),
    )?;
    let pod = deployment
        .spec
        .and_then(|spec| spec.template.spec)
        .unwrap_or_default();
    let container = pod
        .containers
        .iter()
        .find(|container| container.name == NAME)
        .or(pod.containers.first());
    let image = container
        .and_then(|container| container.image.as_deref())
        .unwrap_or_default();
    let corefile = config
        .data
        .unwrap_or_default()
        .remove("Corefile")
        .unwrap_or_default();
    let account = pod.service_account_name.as_deref().unwrap_or("default");
    Ok((judge(image, &corefile), account.into()))
}

/// Why names in `clusterset.local` do not resolve, if that is certain.
pub(crate) async fn unserved(kubernetes: &Kubernetes) -> Option<Finding> {
    let (finding, _) = read(kubernetes).await.ok()?;
    (finding.result == Outcome::Fail).then_some(finding)
}

pub(crate) async fn check(kubernetes: &Kubernetes) -> ReadResult<Finding> {
    let (finding, account) = match read(kubernetes).await {
        Err(ReadError::Missing(_)) => {
            return Ok(Finding::warn(
                format!("there is no Deployment with a ConfigMap named {NAMESPACE}/{NAME}"),
                format!("Make sure that the cluster's DNS server serves {ZONE} (docs/dns.md)"),
            ));
        }
        Err(forbidden @ ReadError::Forbidden(_)) => {
            return Ok(Finding::skip(format!(
                "{forbidden}. Run doctor with a kubeconfig that may"
            )));
        }
        read => read?,
    };
    if finding.result == Outcome::Fail {
        return Ok(finding);
    }
    // Only an administrator may ask about another account.
    let lacking = rbac::lacking(
        kubernetes,
        Some((NAMESPACE, &account)),
        &rbac::rights(MCS, "serviceimports", WATCH),
    )
    .await;
    Ok(match if_allowed(lacking)?.unwrap_or_default().first() {
        None => finding,
        Some(lacking) => Finding::fail(
            format!(
                "CoreDNS's service account {NAMESPACE}/{account} may not {lacking}, so its next pod will not become ready"
            ),
            format!(
                "Set coredns.rbac=true and coredns.serviceAccount={account} in the chart, or apply the role in docs/dns.md"
            ),
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = ".:53 {\n kubernetes cluster.local clusterset.local {\n  multicluster clusterset.local\n }\n}";

    #[test]
    fn a_version_is_read_from_the_tag_alone() {
        assert_eq!(
            version("example.com/eks/coredns:v1.11.4-eksbuild.2"),
            Some([1, 11, 4])
        );
        assert_eq!(
            version("example.com:5000/coredns:1.12.2@sha256:0a"),
            Some([1, 12, 2])
        );
        assert_eq!(version("example.com:5000/coredns@sha256:0a"), None);
        assert_eq!(version("coredns:latest"), None);
    }

    #[test]
    fn both_the_version_and_the_two_lines_are_needed() {
        let separate = ".:53 {\n kubernetes cluster.local {\n  pods insecure\n }\n multicluster clusterset.local\n}";
        for (tag, corefile, outcome) in [
            ("1.12.2", GOOD, Outcome::Ok),
            ("1.12.1", GOOD, Outcome::Fail),
            ("latest", GOOD, Outcome::Warn),
            (
                "1.13.0",
                &GOOD.replace("  multicluster", "  # multicluster"),
                Outcome::Fail,
            ),
            (
                "1.13.0",
                &GOOD.replace("cluster.local clusterset.local", "cluster.local"),
                Outcome::Fail,
            ),
            ("1.13.0", ".:53 {\n import custom/*\n}", Outcome::Warn),
            ("1.8.6", separate, Outcome::Ok),
            ("1.13.0", "} } {", Outcome::Fail),
        ] {
            assert_eq!(
                judge(&format!("coredns:{tag}"), corefile).result,
                outcome,
                "{tag} {corefile}"
            );
        }
    }
}
