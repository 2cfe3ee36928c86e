//! Reads what `doctor` needs of AWS, and judges credentials, endpoints and permissions.

use std::sync::Arc;

use super::finding::Finding;
use crate::cloudmap::wire::{GetService, Namespace};
use crate::cloudmap::{Access, Aws, Error, ErrorKind, Operation};
use crate::diagnose::context::{Context, STS_TIMEOUT, owning_account};
use crate::diagnose::feed::{Feed, WaitFor, watch_feed};
use crate::diagnose::output::joined;
use crate::diagnose::pages::{ClusterPages, survey_both_formats};
use crate::diagnose::survey::{StoredService, Survey, SurveyError};
use crate::model::{Layout, Location, Priority, printable};

pub(crate) struct Remote {
    pub region: String,
    pub account: Option<String>,
    pub layout: Layout,
    /// The account and ARN of the credentials, by STS.
    pub caller: Result<(String, String), String>,
    pub namespaces: Result<Vec<Arc<Namespace>>, Error>,
    pub discovery: Result<(), Error>,
    /// These two need the namespaces and the clusterset's id.
    pub feed: Option<Result<Feed, Error>>,
    pub survey: Option<Survey<StoredService>>,
    pub pages: Vec<ClusterPages>,
    /// Absent if there is no service to try it on.
    pub get_service: Option<Result<(), Error>>,
}

impl Remote {
    pub(crate) async fn read(context: &Context, aws: &Aws, access: &Access) -> Self {
        let (deadline, clusterset) = (context.deadline, context.clusterset.as_ref().ok());
        let caller = async {
            let answer = deadline
                .capped(STS_TIMEOUT)
                .run(aws.caller(STS_TIMEOUT))
                .await;
            answer.unwrap_or_else(|| Err("STS did not answer in time".into()))
        };
        // "Not found" is an answer too, so the probe need not wait for the listing.
        let placeholder = Location {
            namespace: "cloudmap-mcs.internal".into(),
            service: "doctor".into(),
        };
        let probe = clusterset.map_or(placeholder, |clusterset| access.layout.feed(clusterset));
        let discovery = deadline.call(
            access,
            Operation::DiscoverInstances,
            access.discover(&probe, Priority::First),
        );
        let contents = async {
            let listing = deadline
                .call(
                    access,
                    Operation::ListNamespaces,
                    access.namespaces.list(Priority::First),
                )
                .await;
            let Some(clusterset) = clusterset.filter(|_| listing.is_ok()) else {
                return (listing, None, None, Vec::new(), None);
            };
            let services = async {
                let (found, pages) = survey_both_formats(access, clusterset, deadline).await;
                let sample = found.listed.first().filter(|_| !deadline.has_passed());
                let mut get_service = None;
                if let Some(location) = sample
                    && let Some(service) = access.services.get(location)
                {
                    let request = GetService {
                        service: service.handle.to_string(),
                    };
                    let call = access.gateway.call(Priority::First, &request);
                    get_service = Some(
                        deadline
                            .call(access, Operation::GetService, call)
                            .await
                            .map(drop),
                    );
                }
                (found, pages, get_service)
            };
            let (feed, (found, pages, get_service)) = tokio::join!(
                watch_feed(access, clusterset, WaitFor::All, deadline),
                services
            );
            (listing, Some(feed), Some(found), pages, get_service)
        };
        let (caller, discovery, (listing, feed, survey, pages, get_service)) =
            tokio::join!(caller, discovery, contents);
        let owner = clusterset.and_then(|clusterset| owning_account(access, clusterset));
        Self {
            region: aws.region.clone(),
            account: owner.or_else(|| Some(caller.as_ref().ok()?.0.clone())),
            layout: access.layout.clone(),
            caller,
            namespaces: listing.map(|()| access.namespaces.all()),
            discovery: discovery.map(drop),
            feed,
            survey,
            pages,
            get_service,
        }
    }

    fn errors(&self) -> impl Iterator<Item = &Error> {
        let errors = self.survey.iter().flat_map(|survey| &survey.errors);
        let failures = errors.filter_map(|error| match error {
            SurveyError::Failed(error) => Some(error),
            SurveyError::Unfinished(..) => None,
        });
        let single = [
            self.namespaces.as_ref().err(),
            self.discovery.as_ref().err(),
            self.feed.as_ref().and_then(|feed| feed.as_ref().err()),
            self.get_service
                .as_ref()
                .and_then(|answer| answer.as_ref().err()),
        ];
        single.into_iter().flatten().chain(failures)
    }

    /// What kept something from being read, and is not about credentials, endpoints or permissions.
    pub(crate) fn other_error(&self) -> Option<String> {
        let mut errors = self.errors();
        let error = errors.find(|error| !error.is_outage() && error.kind != ErrorKind::Throttled);
        let mut errors = self.survey.iter().flat_map(|survey| &survey.errors);
        let slow = errors
            .find(|error| matches!(error, SurveyError::Unfinished(..)) && self.discovery.is_ok());
        error
            .map(Error::to_string)
            .or(slow.map(SurveyError::to_string))
    }

    pub(crate) fn credentials(&self) -> Finding {
        let accepted = self.namespaces.is_ok() || self.discovery.is_ok();
        match (
            self.errors().find(|error| error.is_about_credentials()),
            &self.caller,
        ) {
            (Some(error), _) if error.code.is_empty() => Finding::fail(
                if error.detail.contains("no credentials found in chain") {
                    "none were found".into()
                } else {
                    format!("none could be had ({})", error.detail)
                },
                "In a pod, set up EKS Pod Identity or IRSA and restart it (docs/install.md). Elsewhere, log in or set AWS_PROFILE. With --cloud-map-role-arn, check the role's trust policy and external id",
            ),
            (Some(error), _) => Finding::fail(
                format!("AWS rejects them ({}: {})", error.code, error.detail),
                "Renew them, and check this machine's clock",
            ),
            (None, Ok((_, arn))) => Finding::ok(printable(arn)),
            (None, Err(why)) if accepted => {
                Finding::ok(format!("accepted, though STS could not name them ({why})"))
            }
            (None, Err(why)) => {
                Finding::skip(format!("nothing answered that could judge them ({why})"))
            }
        }
    }

    /// Judges the control or the discovery endpoint. Errors of credentials and IAM do not count.
    fn endpoint(&self, discovery: bool, host: &str, flag: &str) -> Finding {
        let mut errors = self
            .errors()
            .filter(|error| (error.operation == Operation::DiscoverInstances) == discovery);
        let relevant = |error: &&Error| {
            error.is_outage() && error.code.is_empty()
                || matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Throttled)
        };
        let Some(error) = errors.find(relevant) else {
            return Finding::ok("it answers");
        };
        let Error {
            operation,
            code,
            detail,
            ..
        } = error;
        let path = format!(
            "Check DNS, proxies and the VPC endpoint com.amazonaws.{}.{host}, and {flag} or AWS_ENDPOINT_URL if set",
            printable(&self.region)
        );
        match error.kind {
            ErrorKind::Denied => Finding::skip("it cannot be called without credentials"),
            ErrorKind::Throttled => Finding::warn(
                format!("Cloud Map throttles {operation}"),
                "Other callers in this account use up its rate. Find them in CloudTrail, or try again",
            ),
            ErrorKind::Timeout => Finding::fail(
                format!("Cloud Map did not answer {operation} in time"),
                path,
            ),
            _ if code.is_empty() => {
                Finding::fail(format!("Cloud Map cannot be reached ({detail})"), path)
            }
            _ => Finding::fail(
                format!("Cloud Map answers {operation} with {code} ({detail})"),
                "Check AWS's health dashboard. Imports keep their last endpoints meanwhile, and the controller catches up by itself",
            ),
        }
    }

    pub(crate) fn control_endpoint(&self) -> Finding {
        self.endpoint(false, "servicediscovery", "--cloud-map-endpoint")
    }

    pub(crate) fn discovery_endpoint(&self) -> Finding {
        self.endpoint(
            true,
            "data-servicediscovery",
            "--cloud-map-discovery-endpoint",
        )
    }

    /// `reported` is a denial that the controller has met, which is the only evidence about writes.
    pub(crate) fn permissions(&self, reported: Option<String>, exports: bool) -> Finding {
        let policy = if exports {
            "config/iam/full.json"
        } else {
            "config/iam/import-only.json"
        };
        let refusals: Vec<_> = self
            .errors()
            .filter(|error| error.is_permission_denied())
            .collect();
        let mut denied: Vec<_> = refusals
            .iter()
            .map(|error| format!("servicediscovery:{}", error.operation))
            .collect();
        denied.sort();
        denied.dedup();
        if let Some(first) = refusals.first() {
            // AWS's message says whether a boundary or an SCP denies it, which no policy of ours mends.
            Finding::fail(
                format!("IAM denies {} ({})", joined(denied), first.detail),
                format!("Attach the policy {policy}"),
            )
        } else if let Some(reported) = reported {
            Finding::fail(
                reported,
                format!("Attach the policy {policy} to the controller's role"),
            )
        } else if self.survey.is_none() || self.errors().any(Error::is_outage) {
            Finding::skip("not every call could be tried")
        } else if exports {
            Finding::ok("reading is allowed. Writing is not tried, and shows in the exports")
        } else {
            Finding::ok("reading is allowed")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::doctor::finding::Outcome;
    use crate::diagnose::doctor::finding::Outcome::{Fail, Skip, Warn};

    /// Credentials, both endpoints and permissions, when discovery alone fails in this way.
    fn outcomes(error: Error) -> [Outcome; 4] {
        let remote = Remote {
            region: "us-east-1".into(),
            account: None,
            layout: Layout::PerNamespace,
            caller: Err("unreachable".into()),
            namespaces: Ok(Vec::new()),
            discovery: Err(error),
            feed: None,
            survey: None,
            pages: Vec::new(),
            get_service: None,
        };
        [
            remote.credentials(),
            remote.control_endpoint(),
            remote.discovery_endpoint(),
            remote.permissions(None, true),
        ]
        .map(|finding| finding.result)
    }

    #[test]
    fn each_error_fails_only_the_check_that_it_is_about() {
        let (operation, ok) = (Operation::DiscoverInstances, Outcome::Ok);
        let answered = |code| outcomes(Error::answered(operation, code, ""));
        let unanswered = |kind| outcomes(Error::unanswered(operation, kind, ""));
        assert_eq!(answered("AccessDeniedException"), [ok, ok, ok, Fail]);
        assert_eq!(answered("ExpiredTokenException"), [Fail, ok, ok, Skip]);
        assert_eq!(answered("ServiceUnavailable"), [ok, ok, Fail, Skip]);
        assert_eq!(answered("RequestLimitExceeded"), [ok, ok, Warn, Skip]);
        assert_eq!(unanswered(ErrorKind::Timeout), [ok, ok, Fail, Skip]);
        assert_eq!(unanswered(ErrorKind::Denied), [Fail, ok, Skip, Skip]);
    }
}
