//! `doctor`: reads the cluster and AWS side by side, and judges each part by itself.

mod clusterset;
mod coredns;
mod deploys;
mod finding;
mod formats;
mod installation;
mod local;
mod rbac;
mod remote;
mod report;
mod takeover;
mod traffic;

use std::process::ExitCode;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;

use super::context::{Context, ControllerSettings, Need, Site};
use super::kubernetes::{ReadError, ReadResult, if_allowed};
use super::output::print;
use super::summary;
use super::summary::Services;
use crate::cluster::shows_aws_controller;
use crate::config::subcommands::DoctorFlags;
use crate::model::{Source, Writer, printable};
use crate::telemetry::logs::describe;
pub(super) use coredns::unserved;
pub(super) use finding::Finding;
use installation::Leader;
use local::Local;
use remote::Remote;
use report::{Check, DoctorReport};
use takeover::AwsControllerObjects;

/// Everything that was read.
struct Observations<'a> {
    context: &'a Context,
    settings: &'a ControllerSettings,
    site: Site,
    local: Local,
    /// The error says why AWS is not even configured.
    remote: Result<Remote, String>,
    leaders: Vec<Leader>,
    /// Before a takeover, it is no failure that the installation is missing.
    takeover: bool,
    /// The only namespace whose exports are checked.
    namespace: Option<&'a str>,
}

pub(crate) async fn doctor(flags: &DoctorFlags) -> Result<ExitCode> {
    print(flags.shared.output, run_checks(flags).await)
}

async fn run_checks(flags: &DoctorFlags) -> Result<DoctorReport> {
    let identity = &flags.shared.common.identity;
    let context = Context::find(&flags.shared, Need::Cluster).await?;
    let settings = ControllerSettings::new(&flags.controller, context.deployment());
    let kubernetes = || context.kubernetes.as_ref().map_err(Clone::clone);
    let local = async {
        match &context.kubernetes {
            Ok(kubernetes) => {
                let local = Local::read(kubernetes, &settings).await;
                let deploys = deploys::check(kubernetes, &local, flags.namespace.as_deref()).await;
                (local, deploys)
            }
            Err(why) => (Local::unread(why), None),
        }
    };
    let rbac = async {
        if flags.takeover && matches!(context.installed, Ok(None)) {
            return Ok(Finding::skip("cloudmap-mcs is not installed yet"));
        }
        rbac::check(kubernetes()?, context.deployment(), &settings, identity).await
    };
    let coredns = async {
        if !settings.mode.imports() {
            return Ok(Finding::skip("this cluster imports nothing"));
        }
        coredns::check(kubernetes()?).await
    };
    let aws_objects = async {
        if flags.takeover {
            Some(async { AwsControllerObjects::read(kubernetes()?).await }.await)
        } else {
            None
        }
    };
    let remote = async {
        let (aws, access) = context
            .connect()
            .await
            .map_err(|error| describe(error.as_ref()))?;
        Ok(Remote::read(&context, &aws, &access).await)
    };
    let ((local, deploys), rbac, coredns, aws_objects, remote): (
        _,
        _,
        _,
        _,
        Result<Remote, String>,
    ) = tokio::join!(local, rbac, coredns, aws_objects, remote);

    let reached = remote.as_ref().ok();
    let observations = Observations {
        context: &context,
        settings: &settings,
        site: context.site(
            reached.map(|remote| &*remote.region),
            reached.and_then(|remote| remote.account.clone()),
        ),
        leaders: installation::leaders(
            local.leases.as_deref().unwrap_or_default(),
            Timestamp::now(),
        ),
        local,
        remote,
        takeover: flags.takeover,
        namespace: flags.namespace.as_deref(),
    };
    let mut findings = observations.cluster_findings(rbac, coredns);
    let judge = |read| {
        (
            "Deploys",
            observations.judge(read, |(finding, _): &(Finding, _)| finding.clone()),
        )
    };
    findings.extend(deploys.iter().map(judge));
    findings.extend(observations.aws_findings());
    findings.extend(observations.clusterset_findings());
    findings.extend(observations.traffic_findings());
    let (finding, takeover) = aws_objects
        .map(|aws_objects| observations.takeover_findings(&aws_objects))
        .unzip();
    findings.extend(finding.map(|finding| ("Takeover", finding)));
    Ok(DoctorReport {
        site: observations.site,
        checks: findings
            .into_iter()
            .map(|(name, finding)| Check { name, finding })
            .collect(),
        unsafe_workloads: deploys
            .into_iter()
            .flatten()
            .flat_map(|(_, all)| all)
            .collect(),
        takeover: takeover.flatten(),
    })
}

/// Our errors read "cause. Remedy".
fn failure(error: &str) -> Finding {
    let (cause, remedy) = error
        .rsplit_once(". ")
        .unwrap_or((error, "Correct that, and run doctor again"));
    Finding::fail(cause, remedy)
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
            Err(why) => Finding::skip(why),
        }
    }

    fn cluster_findings(
        &self,
        rbac: ReadResult<Finding>,
        coredns: ReadResult<Finding>,
    ) -> Vec<(&'static str, Finding)> {
        let Self {
            context,
            local,
            settings,
            ..
        } = self;
        let kubernetes = match &local.version {
            Ok(version) => {
                Finding::ok(format!("the API server answers, at {}", printable(version)))
            }
            Err(why) => Finding::fail(
                why,
                "Check that kubectl works with the same kubeconfig and context",
            ),
        };
        let identity = match (&context.cluster, &context.clusterset) {
            (Ok(cluster), Ok(clusterset)) => {
                let ids = format!("\"{cluster}\" in the clusterset \"{clusterset}\"");
                match &local.uid {
                    Err(why) if local.version.is_ok() => Finding::warn(
                        format!(
                            "{ids}, but this cluster's beacon and instances cannot be told from another's: {why}"
                        ),
                        "Run doctor with credentials that can list the namespace kube-system",
                    ),
                    _ => Finding::ok(ids),
                }
            }
            _ if local.version.is_err() => {
                Finding::skip("it needs Kubernetes, or --cluster-id and --clusterset-id")
            }
            (Err(why), _) | (_, Err(why)) => failure(why),
        };
        let crds = self.judge(&local.served, |(current, old)| {
            installation::crds(current, old, settings.mode)
        });
        let installed = local.leases.as_ref().map_err(Clone::clone);
        let installed = installed.and_then(|_| if_allowed(context.installed.clone()));
        let controller = self.judge(&installed, |installed| {
            let installed = installed.as_ref().map(Option::as_ref);
            installation::controller(installed, &self.leaders, &self.site)
        });
        let mut findings = vec![
            ("Kubernetes", kubernetes),
            ("CRDs", crds.only_warn_if(self.takeover)),
            ("Identity", identity),
            ("RBAC", self.judge(&rbac, Clone::clone)),
            ("CoreDNS", self.judge(&coredns, Clone::clone)),
        ];
        if !self.takeover || context.deployment().is_some() {
            findings.push(("Controller", controller.only_warn_if(self.takeover)));
        }
        if settings.mode.exports() && !self.takeover {
            findings.push((
                "Exports",
                self.judge(&local.exports, |exports| {
                    installation::exports(exports, self.namespace)
                }),
            ));
        }
        findings
    }

    fn aws_findings(&self) -> Vec<(&'static str, Finding)> {
        let remote = match &self.remote {
            Ok(remote) => remote,
            Err(why) => return vec![("AWS configuration", failure(why))],
        };
        let reported = installation::denial(self.local.exports.as_deref().unwrap_or_default());
        vec![
            ("AWS credentials", remote.credentials()),
            ("Cloud Map control", remote.control_endpoint()),
            ("Cloud Map discovery", remote.discovery_endpoint()),
            (
                "IAM permissions",
                remote.permissions(reported, self.settings.mode.exports()),
            ),
        ]
    }

    /// The services, if all were read.
    fn services(&self) -> Option<&Services> {
        let survey = self.remote.as_ref().ok()?.survey.as_ref()?;
        survey.errors.is_empty().then_some(&survey.services)
    }

    fn clusterset_findings(&self) -> Vec<(&'static str, Finding)> {
        let Self {
            context,
            local,
            settings,
            ..
        } = self;
        let (remote, cluster) = (self.remote.as_ref().ok(), context.cluster.as_ref().ok());
        let own = cluster
            .zip(local.uid.as_ref().ok())
            .map(|(cluster, uid)| Source {
                cluster: cluster.clone(),
                writer: Writer::Uid(uid.clone()),
            });
        let feed = remote.and_then(|remote| remote.feed.as_ref()?.as_ref().ok());
        let services = self.services();
        let clusters = services.map(|services| summary::clusters(services, feed));

        let quotas = remote.zip(services).map(|(remote, services)| {
            let caller = remote
                .caller
                .as_ref()
                .ok()
                .map(|(account, _)| account.as_str());
            let namespaces = remote.namespaces.iter().flatten();
            // A namespace that another account shares counts against that one's quota.
            let owned = namespaces.filter(|one| {
                caller.is_none() || one.account().is_none_or(|owner| Some(owner) == caller)
            });
            let quotas = clusterset::Quotas {
                namespaces: context.cloud_map.namespace_quota,
                instances: context.cloud_map.instance_quota,
            };
            let pages = remote
                .pages
                .iter()
                .map(|pages| (&pages.location, pages.ids.len()));
            clusterset::quotas(owned.count(), services, pages, &remote.layout, &quotas)
        });
        let leading = self
            .leaders
            .iter()
            .find(|leader| leader.is_ours)
            .map(|leader| leader.since);
        let change_feed = match feed {
            _ if !settings.change_feed => Some(Finding::ok(
                "switched off, so this cluster polls and is polled",
            )),
            Some(_) if self.takeover => Some(Finding::ok(
                "it can be read. The beacon comes with the takeover",
            )),
            feed => feed.map(|feed| clusterset::feed(feed, own.as_ref(), settings, leading)),
        };
        let pods = local
            .slices
            .as_ref()
            .ok()
            .map(|slices| &slices.pod_addresses);
        let own = own.as_ref().filter(|_| settings.mode.exports());
        let stored = remote.zip(services).zip(feed);
        let stored = stored.map(|((remote, services), feed)| (services, feed, &remote.pages[..]));
        let findings = [
            ("Quotas", quotas),
            (
                "Cost",
                stored.map(|(services, feed, pages)| formats::cost(services, feed, pages)),
            ),
            ("Change feed", change_feed),
            (
                "Other clusters",
                clusters
                    .as_ref()
                    .zip(feed)
                    .map(|(all, feed)| clusterset::peers(all, feed, cluster)),
            ),
            (
                "Duplicate ids",
                clusters
                    .as_ref()
                    .map(|all| clusterset::duplicate_ids(all, own, self.aws_controller_ran().ok())),
            ),
            (
                "Pod addresses",
                services.map(|services| clusterset::addresses(services, cluster.zip(pods))),
            ),
        ];

        let other = remote.and_then(Remote::other_error);
        let other = other.map(|problem| ("Cloud Map services", failure(&problem)));
        let unread = || Finding::skip("it needs the clusterset's services and beacons");
        let findings = findings
            .into_iter()
            .map(|(name, finding)| (name, finding.unwrap_or_else(unread)));
        let pages =
            stored.and_then(|(services, feed, pages)| formats::pages(services, feed, pages));
        let pages = pages.map(|finding| ("Pages", finding));
        other.into_iter().chain(findings).chain(pages).collect()
    }

    fn aws_lease(&self) -> Option<&Lease> {
        let mut leases = self.local.leases.iter().flatten();
        leases.find(|lease| shows_aws_controller(lease))
    }

    /// Before a takeover its Lease counts in any namespace, since the installation is told which.
    fn aws_controller_ran(&self) -> ReadResult<bool> {
        if self.takeover && self.aws_lease().is_some() {
            return Ok(true);
        }
        self.local.aws_controller_ran(self.settings)
    }

    fn takeover_findings(
        &self,
        aws_objects: &ReadResult<AwsControllerObjects>,
    ) -> (Finding, Option<takeover::Preview>) {
        let (lease, ran_here) = (self.aws_lease(), self.aws_controller_ran());
        let lease_namespace = lease.and_then(|lease| lease.metadata.namespace.as_deref());
        let finding = self.judge(aws_objects, |aws_objects| {
            self.judge(&ran_here, |ran_here| {
                aws_objects.judge(&self.site, *ran_here, lease_namespace)
            })
        });
        let known = aws_objects
            .as_ref()
            .ok()
            .zip(self.site.cluster.as_ref())
            .zip(self.services().zip(ran_here.ok()));
        (
            finding,
            known.map(|((aws_objects, cluster), (services, ran_here))| {
                aws_objects.preview(cluster, services, ran_here)
            }),
        )
    }
}
