//! Whether CoreDNS can serve `clusterset.local`.

mod corefile;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::ListParams;

use super::finding::{Finding, Outcome};
use super::rbac::{self, MCS, WATCH};
use crate::diagnose::kubernetes::{Kubernetes, ReadError, ReadResult, if_allowed};
use crate::model::printable;
use corefile::{Corefile, ZONE};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "coredns";
const NODE_CACHE: &str = "node-local-dns";
const AUTO_MODE_NODES: &str = "eks.amazonaws.com/compute-type=auto";
/// The first whose `kubernetes` plugin has the `multicluster` option.
const MIN_VERSION: [u32; 3] = [1, 12, 2];

fn version(image: &str) -> Option<[u32; 3]> {
    let (_, tag) = (image.split('@').next()?.rsplit('/').next()?).split_once(':')?;
    let parts = tag.trim_start_matches('v').split(['.', '-', '+', '_']);
    let mut numbers = parts.map(|part| part.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

fn judge(image: &str, corefile: &str) -> Finding {
    let (corefile, version) = (Corefile::parse(corefile), version(image));
    let name = match version {
        Some([major, minor, patch]) => format!("CoreDNS {major}.{minor}.{patch}"),
        None => format!("CoreDNS ({})", printable(image)),
    };
    let serving = corefile.serving();
    if corefile.separate_plugin {
        Finding::ok(format!(
            "{name} is set up for the separate multicluster plugin, which its image must have"
        ))
    } else if serving.is_none() && corefile.forwards {
        Finding::warn(
            format!("{name} forwards {ZONE} to another server"),
            "Make sure that this server is set up as in docs/dns.md",
        )
    } else if version.is_some_and(|version| version < MIN_VERSION) {
        Finding::fail(
            format!("{name} is too old to serve {ZONE}"),
            "Upgrade it to 1.12.2 or later, then change its Corefile (docs/dns.md)",
        )
    } else if serving.is_none() {
        let lack = if corefile.kubernetes.iter().any(|one| one.multicluster) {
            "the zone"
        } else {
            "the multicluster line for"
        };
        Finding::fail(
            format!("the Corefile of {name} lacks {lack} {ZONE}, so those names do not resolve"),
            "Add the lines of docs/dns.md to the ConfigMap kube-system/coredns. `cloudmap-mcs doctor` prints the result where it can",
        )
        .only_warn_if(corefile.imports)
    } else if serving.is_some_and(|plugin| plugin.hides_imports) {
        Finding::warn(
            format!("the `labels` line of {name} hides the pods of headless services from {ZONE}"),
            format!("Give {ZONE} a server block of its own (docs/dns.md)"),
        )
    } else if version.is_none() {
        Finding::warn(
            format!("{name} is set up for {ZONE}, but its tag does not tell its version"),
            "Make sure that it is 1.12.2 or later",
        )
    } else {
        Finding::ok(format!("{name} is set up for {ZONE}"))
    }
}

/// What CoreDNS's image and Corefile say.
pub(crate) struct Setup {
    pub finding: Finding,
    /// Its Corefile with our lines, if it lacks them and can take them.
    pub corefile: Option<String>,
    account: String,
}

async fn read(kubernetes: &Kubernetes) -> ReadResult<Setup> {
    let deployments = kubernetes.within::<Deployment>(Some(NAMESPACE));
    let config_maps = kubernetes.within::<ConfigMap>(Some(NAMESPACE));
    let config = kubernetes.call("ConfigMap kube-system/coredns", config_maps.get(NAME));
    let deployment = kubernetes.call("Deployment kube-system/coredns", deployments.get(NAME));
    let (config, deployment) = (config.await?, deployment.await?);
    let pod = deployment.spec.and_then(|spec| spec.template.spec);
    let (pod, mut data) = (pod.unwrap_or_default(), config.data.unwrap_or_default());
    let container = pod.containers.iter().find(|one| one.name == NAME);
    let image = container
        .or(pod.containers.first())
        .and_then(|one| one.image.as_deref());
    let corefile = data.remove("Corefile").unwrap_or_default();
    let account = pod.service_account_name.as_deref().unwrap_or("default");
    let image = image.unwrap_or_default();
    let mut finding = judge(image, &corefile);
    let is_mendable = finding.result != Outcome::Ok
        && version(image).is_none_or(|version| version >= MIN_VERSION);

    let cache = kubernetes.call(
        "ConfigMap kube-system/node-local-dns",
        config_maps.get_opt(NODE_CACHE),
    );
    let cache = if_allowed(cache.await)?
        .flatten()
        .and_then(|one| one.data?.remove("Corefile"));
    if finding.result == Outcome::Ok && cache.is_some_and(|text| !Corefile::parse(&text).forwards) {
        finding = Finding::warn(
            format!(
                "{}, but NodeLocal DNSCache does not forward that zone to it",
                finding.message
            ),
            format!("Add the block of docs/dns.md to the ConfigMap {NAMESPACE}/{NODE_CACHE}"),
        );
    }
    Ok(Setup {
        finding,
        corefile: corefile::merged(&corefile).filter(|_| is_mendable),
        account: account.into(),
    })
}

/// By its settings alone. It is skipped if they cannot be read.
pub(crate) async fn coredns_setup(kubernetes: &Kubernetes) -> ReadResult<Finding> {
    match read(kubernetes).await {
        Err(why @ (ReadError::Missing(_) | ReadError::Forbidden(_))) => Ok(Finding::skip(why)),
        read => Ok(read?.finding),
    }
}

/// With its rights and the nodes. The second is [`Setup::corefile`].
pub(crate) async fn check(kubernetes: &Kubernetes) -> ReadResult<(Finding, Option<String>)> {
    let (finding, corefile) = match read(kubernetes).await {
        Err(ReadError::Missing(_)) => {
            let absence =
                format!("there is no Deployment with a ConfigMap named {NAMESPACE}/{NAME}");
            let remedy =
                format!("Make sure that the cluster's DNS server serves {ZONE} (docs/dns.md)");
            (Finding::warn(absence, remedy), None)
        }
        read => {
            let setup = read?;
            let finding = check_rights(kubernetes, setup.finding, &setup.account).await?;
            (finding, setup.corefile)
        }
    };
    Ok((check_nodes(kubernetes, finding).await?, corefile))
}

/// Auto Mode's nodes each run a CoreDNS of their own, which reads neither the Deployment nor its ConfigMap.
async fn check_nodes(kubernetes: &Kubernetes, mut finding: Finding) -> ReadResult<Finding> {
    if finding.result == Outcome::Fail {
        return Ok(finding);
    }
    let nodes = kubernetes.all::<Node>();
    let one = ListParams::default().labels(AUTO_MODE_NODES).limit(1);
    let Some(found) = if_allowed(kubernetes.call("Nodes", nodes.list_metadata(&one)).await)? else {
        finding.message +=
            ". That does not cover EKS Auto Mode nodes, which these credentials may not list";
        return Ok(finding);
    };
    if found.items.is_empty() {
        return Ok(finding);
    }
    Ok(Finding::warn(
        format!(
            "pods on EKS Auto Mode nodes ask their node's own CoreDNS, which by default does not serve {ZONE}. For other nodes, {}",
            finding.message
        ),
        "Look a name up from a pod on such a node, and see Auto Mode in docs/dns.md",
    ))
}

async fn check_rights(
    kubernetes: &Kubernetes,
    mut finding: Finding,
    account: &str,
) -> ReadResult<Finding> {
    if finding.result == Outcome::Fail {
        return Ok(finding);
    }
    // Only an administrator may ask about another account.
    let rights = rbac::rights(MCS, "serviceimports", WATCH);
    let lacking = rbac::lacking(kubernetes, Some((NAMESPACE, account)), &rights).await;
    match if_allowed(lacking)?.as_deref() {
        None => finding.message += ". Its right to read imports was not checked",
        Some([]) => {}
        Some([lacking, ..]) => {
            finding = Finding::fail(
                format!(
                    "CoreDNS's service account {NAMESPACE}/{account} may not {lacking}, so it cannot serve {ZONE}"
                ),
                format!(
                    "Set coredns.rbac=true and coredns.serviceAccount={account} in the chart, or apply the role in docs/dns.md"
                ),
            )
        }
    }
    Ok(finding)
}

/// The commands that give CoreDNS this Corefile. Each of its lines is indented, so none can end the
/// shell's here-document.
pub(crate) fn commands(corefile: &str) -> Vec<String> {
    let patch =
        format!("kubectl -n {NAMESPACE} patch configmap {NAME} --patch-file=/dev/stdin <<'END'");
    let head = [
        "",
        "Your Corefile with the lines that it lacks. An update of an EKS add-on can undo this (docs/dns.md):",
        "",
        &patch,
        "data:",
        "  Corefile: |2",
    ];
    let lines = corefile
        .lines()
        .map(|line| format!("    {}", line.replace(char::is_control, " ")));
    let restart = format!("kubectl -n {NAMESPACE} rollout restart deployment/{NAME}");
    let all = head.into_iter().map(String::from).chain(lines);
    all.chain(["END".into(), restart]).collect()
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
    fn the_zone_may_have_a_server_block_of_its_own() {
        let labels = "labels !multicluster.kubernetes.io/source-cluster";
        let with = |plugin: &str| {
            format!(
                ".:53 {{\n kubernetes cluster.local {{\n {labels}\n }}\n forward . /etc/resolv.conf\n}}\nclusterset.local:53 {{\n {plugin}\n}}"
            )
        };
        for (corefile, outcome) in [
            (
                with("kubernetes {\n multicluster clusterset.local\n }"),
                Outcome::Ok,
            ),
            (
                with("kubernetes clusterset.local. {\n multicluster clusterset.local\n }"),
                Outcome::Ok,
            ),
            (with("kubernetes clusterset.local"), Outcome::Fail),
            (with("errors"), Outcome::Fail),
            (with("forward . 10.100.0.53"), Outcome::Warn),
            (
                GOOD.replace("  multi", &format!("  {labels}\n  multi")),
                Outcome::Warn,
            ),
        ] {
            assert_eq!(
                judge("coredns:1.13.2", &corefile).result,
                outcome,
                "{corefile}"
            );
        }
    }

    #[test]
    fn our_lines_are_merged_into_a_corefile_that_keeps_its_own() {
        let ours = "!multicluster.kubernetes.io/source-cluster";
        for (plugin, expected) in [
            (
                "kubernetes cluster.local { # ours\n\tpods insecure\n}",
                format!(
                    "kubernetes cluster.local {{ # ours\n    labels {ours}\n\tpods insecure\n}}"
                ),
            ),
            (
                "kubernetes cluster.local",
                format!("kubernetes cluster.local {{\n    labels {ours}\n}}"),
            ),
            (
                "kubernetes {\nttl 9\nlabels team=a\n}",
                format!("kubernetes {{\nlabels team=a,{ours}\nttl 9\n}}"),
            ),
        ] {
            let merged = corefile::merged(&format!(".:53 {{\n{plugin}\nloop\n}}")).unwrap();
            assert!(
                merged.starts_with(&format!(".:53 {{\n{expected}\nloop\n}}\n")),
                "{merged}"
            );
            assert_eq!(judge("coredns:1.13.2", &merged).result, Outcome::Ok);
            assert_eq!(corefile::merged(&merged), None);
        }
        assert_eq!(
            corefile::merged(".:53 {\nkubernetes\n}\nimport *.server"),
            None
        );
        let moved = corefile::merged(".:5353 {\nkubernetes\n}").unwrap();
        assert!(moved.contains("\nclusterset.local:5353 {\n"), "{moved}");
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
