//! `doctor`: reads the cluster and AWS side by side, and judges each part by itself.

mod clusterset;
mod coredns;
mod deploys;
mod finding;
mod installation;
mod leftovers;
mod local;
mod rbac;
mod remote;
mod report;
mod storage;
mod takeover;
mod traffic;

use std::process::ExitCode;

use anyhow::Result;
use futures::future::OptionFuture;
use k8s_openapi::jiff::Timestamp;

use super::context::{Context, Site};
use super::kubernetes::{ReadError, ReadResult, if_allowed};
use super::output::print;
use super::read::Clusterset;
use super::summary;
use crate::config::subcommands::DoctorFlags;
use crate::model::{ServiceKey, printable};
pub(super) use coredns::coredns_setup;
use finding::Findings;
pub(super) use finding::{Finding, Outcome};
use installation::Leader;
use local::Local;
use remote::Remote;
use report::{Check, DoctorReport};
use takeover::AwsControllerObjects;

/// What can be checked with rights in one namespace.
const OF_A_NAMESPACE: [&str; 5] = ["Kubernetes", "CRDs", "Exports", "Imports", "Deploys"];

/// Everything that was read.
struct Observations<'a> {
    flags: &'a DoctorFlags,
    context: &'a Context,
    site: Site,
    local: Local,
    /// The error says why AWS is not even configured.
    remote: Result<Remote, String>,
    leaders: Vec<Leader>,
}

pub(crate) async fn doctor(flags: &DoctorFlags) -> Result<ExitCode> {
    print(flags.shared.output, run_checks(flags).await)
}

async fn run_checks(flags: &DoctorFlags) -> Result<DoctorReport> {
    let context = &Context::find(&flags.shared, &flags.controller, true).await?;
    let namespace = flags.namespace.as_deref();
    let confined_to = namespace.filter(|_| context.is_confined());
    let local = async {
        let local = Local::read(context, confined_to).await;
        let deploys = deploys::check(context, &local, namespace).await;
        (local, deploys)
    };
    let remote = async {
        match confined_to {
            Some(_) => Err("it is not asked".into()),
            None => Remote::read(context).await,
        }
    };
    let rbac = async {
        if flags.takeover && matches!(context.installed, Ok(None)) {
            return Ok(Finding::skip("cloudmap-mcs is not installed yet"));
        }
        rbac::check(context, &flags.shared.common.identity).await
    };
    let coredns = async {
        if !context.settings.mode.imports() {
            return Ok((Finding::skip("this cluster imports nothing"), None));
        }
        coredns::check(context.kubernetes()?).await
    };
    let aws_objects = flags.takeover.then(|| AwsControllerObjects::read(context));
    let aws_objects = OptionFuture::from(aws_objects);
    let ((local, deploys), rbac, coredns, aws_objects, remote) =
        tokio::join!(local, rbac, coredns, aws_objects, remote);
    let corefile = coredns.as_ref().ok().and_then(|(_, merged)| merged.clone());
    let coredns = coredns.map(|(finding, _)| finding);

    let reached = remote.as_ref().ok();
    let account = reached.and_then(|remote| remote.account.clone());
    let leases = local.leases.as_deref().unwrap_or_default();
    let seen = Observations {
        flags,
        context,
        site: context.site(reached.map(|remote| &*remote.region), account),
        leaders: installation::leaders(leases, Timestamp::now()),
        local,
        remote,
    };
    let mut findings = seen.cluster_findings(rbac, coredns);
    if let Some(read) = &deploys {
        findings.push(("Deploys", seen.judge(read, deploys::judge)));
    }
    findings.extend(seen.aws_findings());
    findings.extend(seen.clusterset_findings());
    if !context.settings.mode.imports() {
        let left = seen.judge(&seen.local.services, |all| leftovers::imports(all.derived));
        findings.push(("Imports", left));
    }
    findings.extend((leftovers::moves(context, &seen.site).await).map(|left| ("Moves", left)));
    let mut takeover = None;
    if let Some(read) = aws_objects {
        let read = read.and_then(|objects| Ok((objects, seen.aws_controller_ran()?)));
        let finding = seen.judge(&read, |(objects, ran)| {
            objects.judge(&seen.site, *ran, seen.local.aws_lease())
        });
        findings.push(("Takeover", finding));
        if let (Ok((objects, ran)), Ok(cluster), Some(set)) = (read, &context.cluster, seen.set()) {
            takeover = Some(objects.preview(cluster, set, ran));
        }
    }
    if confined_to.is_some() {
        findings.retain(|(name, _)| OF_A_NAMESPACE.contains(name));
        let rest = "the controller, DNS, Cloud Map and the other clusters need rights beyond this namespace";
        findings.push(("Not checked", Finding::skip(rest)));
    }
    let check = |(name, finding)| Check { name, finding };
    let workloads = deploys
        .and_then(Result::ok)
        .map(|found| found.unsafe_workloads);
    Ok(DoctorReport {
        site: seen.site,
        checks: findings.into_iter().map(check).collect(),
        unsafe_workloads: workloads.unwrap_or_default(),
        takeover,
        corefile,
    })
}

impl Observations<'_> {
    /// A cluster that does not answer fails one check, and the others are skipped.
    fn judge<T>(&self, read: &ReadResult<T>, judge: impl FnOnce(&T) -> Finding) -> Finding {
        match read {
            Ok(read) => judge(read),
            Err(ReadError::Unavailable(_)) if self.local.version.is_err() => {
                Finding::skip("it needs Kubernetes")
            }
            Err(ReadError::Unavailable(why)) => {
                Finding::fail(why, "Check the API server, and run doctor again")
            }
            Err(why @ ReadError::Forbidden(_)) => {
                Finding::skip(format!("{why}. Run doctor with your own kubeconfig"))
            }
            Err(why) => Finding::skip(why),
        }
    }

    /// The clusterset, if all of it was read.
    fn set(&self) -> Option<&Clusterset> {
        let set = self.remote.as_ref().ok()?.set.as_ref();
        set.filter(|set| set.errors.is_empty())
    }

    fn judge_set(&self, judge: impl FnOnce(&Clusterset) -> Finding) -> Finding {
        let unread = || Finding::skip("it needs the clusterset's services and beacons");
        self.set().map_or_else(unread, judge)
    }

    /// Before a takeover its Lease counts in any namespace, since the installation is told which.
    fn aws_controller_ran(&self) -> ReadResult<bool> {
        if self.flags.takeover && self.local.aws_lease().is_some() {
            return Ok(true);
        }
        self.local.aws_controller_ran(&self.context.settings)
    }

    /// Whether the export is among those to be checked.
    fn is_asked(&self, key: &ServiceKey) -> bool {
        (self.flags.namespace.iter()).all(|only| only == key.namespace())
    }

    fn identity(&self) -> Finding {
        let (context, answers) = (self.context, self.local.version.is_ok());
        let ids = match (&context.cluster, &context.clusterset) {
            (Ok(cluster), Ok(set)) => format!("\"{cluster}\" in the clusterset \"{set}\""),
            (Err(why), _) | (_, Err(why)) if answers => return Finding::of_error(why),
            _ => return Finding::skip("it needs Kubernetes, or --cluster-id and --clusterset-id"),
        };
        match context.system() {
            Err(why) if answers => Finding::warn(
                format!(
                    "{ids}, but this cluster's beacon and instances cannot be told from another's: {why}"
                ),
                "Run doctor with credentials that can list namespaces",
            ),
            _ => Finding::ok(ids),
        }
    }

    /// Before a takeover, it is no failure that the installation is missing.
    fn cluster_findings(&self, rbac: ReadResult<Finding>, dns: ReadResult<Finding>) -> Findings {
        let (context, local, takeover) = (self.context, &self.local, self.flags.takeover);
        let kubernetes = match &local.version {
            Ok(at) => Finding::ok(format!("the API server answers, at {}", printable(at))),
            Err(why) => Finding::fail(
                why,
                "Check that kubectl works with the same kubeconfig and context",
            ),
        };
        let crds = self.judge(&local.served, |(current, old)| {
            installation::crds(current, old, context.settings.mode)
        });
        let mut findings = vec![
            ("Kubernetes", kubernetes),
            ("CRDs", crds.only_warn_if(takeover)),
            ("Identity", self.identity()),
            ("RBAC", self.judge(&rbac, Clone::clone)),
            ("CoreDNS", self.judge(&dns, Clone::clone)),
        ];
        if !takeover || context.deployment().is_some() {
            let installed = local.leases.as_ref().map_err(Clone::clone);
            let installed = installed.and_then(|_| if_allowed(context.installed.clone()));
            let controller = self.judge(&installed, |installed| {
                let installed = installed.as_ref().map(Option::as_ref);
                installation::controller(installed, &self.leaders, &self.site)
            });
            findings.push(("Controller", controller.only_warn_if(takeover)));
        }
        if context.settings.mode.exports() && !takeover {
            let exports = self.judge(&local.exports, |all| {
                let asked = all.iter().filter(|(key, _)| self.is_asked(key));
                installation::exports(asked.collect(), self.flags.namespace.as_deref())
            });
            findings.push(("Exports", exports));
        }
        if context.settings.mode.imports() && !takeover {
            let imports = self.judge(&local.imports, |all| {
                installation::imports(all.iter().filter(|(key, _)| self.is_asked(key)).collect())
            });
            findings.push(("Imports", imports));
        }
        findings
    }

    fn aws_findings(&self) -> Findings {
        let reported = installation::denial(self.local.exports.as_deref().unwrap_or_default());
        match &self.remote {
            Ok(remote) => remote.findings(reported, self.context.settings.mode.exports()),
            Err(why) => vec![("AWS configuration", Finding::of_error(why))],
        }
    }

    fn change_feed(&self) -> Finding {
        let (settings, remote) = (&self.context.settings, self.remote.as_ref().ok());
        let leader = self.leaders.iter().find(|leader| leader.is_ours);
        let own = self.context.exporter();
        match remote.and_then(|remote| remote.set.as_ref().filter(|set| set.is_feed_read())) {
            _ if !settings.change_feed => {
                Finding::ok("switched off, so this cluster polls and is polled")
            }
            None => Finding::skip("it needs the clusterset's beacons"),
            Some(_) if self.flags.takeover => {
                Finding::ok("it can be read. The beacon comes with the takeover")
            }
            Some(set) => clusterset::feed(set, own.as_ref(), leader.map(|leader| leader.since)),
        }
    }

    fn clusterset_findings(&self) -> Findings {
        let (context, local) = (self.context, &self.local);
        let (settings, cluster) = (&context.settings, context.cluster.as_ref().ok());
        let own = context.exporter();
        let clusters = &self.set().map(summary::clusters).unwrap_or_default();
        let namespaces = self.remote.as_ref().map_or(0, Remote::own_namespaces);
        let quotas =
            |set: &_| storage::quotas(set, namespaces, &self.site.layout, &context.cloud_map);
        let peers = |set: &_| {
            let alone = summary::alone(set, &self.site, clusters);
            clusterset::peers(clusters, summary::polling(set, context), alone, &self.site)
        };
        let ran_here = self.aws_controller_ran().ok();
        let duplicates =
            |_: &_| clusterset::duplicate_ids(clusters, own.as_ref(), ran_here, &self.site);
        let pods = cluster.zip(local.slices.as_ref().ok().map(|all| &all.pod_addresses));
        let addresses = |set: &_| {
            let finding = clusterset::addresses(set, pods);
            finding.needs(pods.is_some(), "this cluster's id and EndpointSlices")
        };
        let mut findings = vec![
            ("Quotas", self.judge_set(quotas)),
            ("Cost", self.judge_set(storage::cost)),
            ("Change feed", self.change_feed()),
            ("Other clusters", self.judge_set(peers)),
            ("Duplicate ids", self.judge_set(duplicates)),
            ("Pod addresses", self.judge_set(addresses)),
        ];
        if let Some(set) = self.set() {
            findings.extend(storage::pages(set, &self.site).map(|finding| ("Pages", finding)));
            let in_scope = |name: &str| context.in_scope(name) == Some(true);
            let mirror = own.map(|own| storage::mirror(set, &own, settings, &in_scope));
            findings.extend(mirror.map(|finding| ("Mirror", finding)));
        }

        let system = context.system().map(|system| &system.settings);
        let annotations = self.judge(&system, |system| {
            traffic::annotations(context, system, local, |key| self.is_asked(key))
        });
        let policies = self
            .judge_set(|set| traffic::policies(set, clusters, settings, (cluster, system.ok())));
        findings.extend([("Annotations", annotations), ("Traffic policies", policies)]);
        findings
    }
}
