//! Reads what `doctor` needs of AWS, and judges credentials, endpoints and permissions.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::finding::{Finding, Findings};
use crate::cloudmap::wire::{GetService, Namespace};
use crate::cloudmap::{Access, Error, ErrorKind, Operation};
use crate::diagnose::context::{Context, owning_account};
use crate::diagnose::output::joined;
use crate::diagnose::read::{Clusterset, Unread};
use crate::model::{Location, Priority, printable};
use crate::telemetry::logs::describe;

pub(crate) struct Remote {
    pub region: String,
    pub account: Option<String>,
    /// It needs the namespaces and the clusterset's id.
    pub set: Option<Clusterset>,
    /// The account and ARN of the credentials, by STS.
    caller: Result<(String, String), String>,
    namespaces: Result<Vec<Arc<Namespace>>, Error>,
    discovery: Result<(), Error>,
    get_service: Option<Error>,
}

/// The controller needs this call, and the read may not have made it.
async fn try_get_service(context: &Context, access: &Access, set: &Clusterset) -> Option<Error> {
    let deadline = Some(context.deadline).filter(|deadline| !deadline.has_passed())?;
    let service = access.services.get(set.listed.first()?)?.handle.to_string();
    let request = GetService { service };
    let call = access.gateway.call(Priority::First, &request);
    let answer = deadline.call(access, Operation::GetService, call);
    answer.await.err()
}

impl Remote {
    /// The error says why AWS is not even configured.
    pub(crate) async fn read(context: &Context) -> Result<Self, String> {
        let connected = context.connect().await;
        let (aws, access) = &connected.map_err(|error| describe(error.as_ref()))?;
        let (deadline, clusterset) = (context.deadline, context.clusterset.as_ref().ok());
        // "Not found" is an answer too, so the probe need not wait for the listing.
        let placeholder = Location {
            namespace: "cloudmap-mcs.internal".into(),
            service: "doctor".into(),
        };
        let probe = clusterset.map_or(placeholder, |clusterset| access.layout.feed(clusterset));
        let discovery = access.discover(&probe, Priority::First);
        let discovery = deadline.call(access, Operation::DiscoverInstances, discovery);
        let (mut set, mut get_service) = (None, None);
        let listing = async {
            context.list_namespaces(access).await?;
            if let Ok(reader) = context.reader(access) {
                let set = set.insert(reader.read().await);
                get_service = try_get_service(context, access, set).await;
            }
            Ok(())
        };
        let (caller, discovery, listing) = tokio::join!(context.caller(aws), discovery, listing);
        let owner = clusterset.and_then(|clusterset| owning_account(access, clusterset));
        Ok(Self {
            region: aws.region.clone(),
            account: owner.or_else(|| Some(caller.as_ref().ok()?.0.clone())),
            set,
            caller,
            namespaces: listing.map(|()| access.namespaces.all()),
            discovery: discovery.map(drop),
            get_service,
        })
    }

    /// A namespace that another account shares counts against that one's quota.
    pub(crate) fn own_namespaces(&self) -> usize {
        let caller = self.caller.as_ref().ok().map(|(account, _)| &**account);
        let owners = self.namespaces.iter().flatten().map(|one| one.account());
        let is_own = |owner: &Option<&str>| caller.is_none() || owner.is_none() || *owner == caller;
        owners.filter(is_own).count()
    }

    /// `reported` is a denial that the controller has met, which is the only evidence about writes.
    pub(crate) fn findings(&self, reported: Option<String>, exports: bool) -> Findings {
        let mut findings = vec![
            ("AWS credentials", self.credentials()),
            ("Cloud Map control", self.endpoint(false)),
            ("Cloud Map discovery", self.endpoint(true)),
            ("IAM permissions", self.permissions(reported, exports)),
        ];
        let other = self.other_error().map(Finding::of_error);
        findings.extend(other.map(|finding| ("Cloud Map services", finding)));
        findings
    }

    fn unread(&self) -> impl Iterator<Item = &Unread> {
        self.set.iter().flat_map(|set| &set.errors)
    }

    fn errors(&self) -> impl Iterator<Item = &Error> {
        let failures = self.unread().filter_map(|unread| match unread {
            Unread::Feed(error) | Unread::Services(error) => Some(error),
            Unread::Unfinished(..) => None,
        });
        let single = self.namespaces.as_ref().err().into_iter();
        let single = single.chain(self.discovery.as_ref().err());
        single.chain(&self.get_service).chain(failures)
    }

    /// What kept something from being read, and is not about credentials, endpoints or permissions.
    fn other_error(&self) -> Option<String> {
        let error =
            (self.errors()).find(|one| !one.is_outage() && one.kind != ErrorKind::Throttled);
        let slow = (self.unread()).find(|one| matches!(one, Unread::Unfinished(..)));
        let slow = slow.filter(|_| self.discovery.is_ok());
        error.map(Error::to_string).or(slow.map(Unread::to_string))
    }

    fn credentials(&self) -> Finding {
        let accepted = self.namespaces.is_ok() || self.discovery.is_ok();
        let error = self.errors().find(|error| error.is_about_credentials());
        match (error, &self.caller) {
            (Some(error), _) if error.code.is_empty() => Finding::fail(
                format!("none could be had ({})", error.detail),
                "In a pod, set up EKS Pod Identity or IRSA and restart it (docs/install.md). Elsewhere, log in or set AWS_PROFILE. With --cloud-map-role-arn, check the role's trust policy and external id, and with Pod Identity allow sts:TagSession on both sides",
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
    fn endpoint(&self, discovery: bool) -> Finding {
        let (host, flag) = match discovery {
            true => ("data-servicediscovery", "--cloud-map-discovery-endpoint"),
            false => ("servicediscovery", "--cloud-map-endpoint"),
        };
        let mut errors = (self.errors())
            .filter(|one| (one.operation == Operation::DiscoverInstances) == discovery);
        let relevant = |error: &&Error| {
            error.is_outage() && error.code.is_empty()
                || matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Throttled)
        };
        let Some(error) = errors.find(relevant) else {
            return Finding::ok("it answers");
        };
        let (operation, code, detail) = (error.operation, &error.code, &error.detail);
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

    fn permissions(&self, reported: Option<String>, exports: bool) -> Finding {
        let policy = if exports { "full" } else { "import-only" };
        let remedy = format!("Attach the policy config/iam/{policy}.json");
        let refusals = || self.errors().filter(|error| error.is_permission_denied());
        if let Some(first) = refusals().next() {
            let denied = refusals().map(|error| format!("servicediscovery:{}", error.operation));
            let denied = joined(BTreeSet::from_iter(denied));
            // AWS's message says whether a boundary or an SCP denies it, which no policy of ours mends.
            Finding::fail(format!("IAM denies {denied} ({})", first.detail), remedy)
        } else if let Some(reported) = reported {
            Finding::fail(reported, remedy + " to the controller's role")
        } else if self.set.is_none() || self.errors().any(Error::is_outage) {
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
            caller: Err("unreachable".into()),
            namespaces: Ok(Vec::new()),
            discovery: Err(error),
            set: None,
            get_service: None,
        };
        let findings: [_; 4] = remote.findings(None, true).try_into().unwrap();
        findings.map(|(_, finding)| finding.result)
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
