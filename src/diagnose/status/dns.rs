//! Whether a service's name in `clusterset.local` leads to its import.

use std::net::IpAddr;
use std::time::Duration;

use crate::diagnose::context::Context;
use crate::diagnose::doctor::{Finding, Outcome, coredns_setup};
use crate::diagnose::kubernetes::ReadResult;
use crate::model::ServiceKey;

/// A resolver may ask several servers, 5 s each.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(12);

/// In a pod the name is looked up. Elsewhere only CoreDNS's settings can tell.
pub(super) async fn check(
    context: &Context,
    key: &ServiceKey,
    ips: &[IpAddr],
) -> ReadResult<Finding> {
    let setup = coredns_setup(context.kubernetes()?).await?;
    if !context.is_in_pod {
        return Ok(setup);
    }
    let name = format!("{}.{}.svc.clusterset.local", key.name(), key.namespace());
    let lookup = tokio::net::lookup_host((format!("{name}."), 0));
    let found = context.deadline.capped(LOOKUP_TIMEOUT).run(lookup).await;
    let mut found = found.and_then(Result::ok).into_iter().flatten();
    Ok(
        match found.any(|one| ips.is_empty() || ips.contains(&one.ip())) {
            true => Finding::ok("it resolves"),
            false if setup.result == Outcome::Fail => setup,
            false => Finding::fail(
                format!("from this pod, {name} does not resolve to the import"),
                "A new import takes some seconds. After that, set up DNS as in docs/dns.md",
            ),
        },
    )
}
