//! Guards against a mistyped clusterset, region or account, whose reads succeed and are empty.

use std::collections::BTreeSet;
use std::fmt;

use crate::model::{ClusterId, ClustersetId, Layout, is_label_value, printable};

/// Where an import came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub clusterset: ClustersetId,
    pub region: String,
    pub layout: Layout,
    /// The owner of its Cloud Map namespace, unless that did not exist yet.
    pub account: Option<String>,
}

impl Origin {
    /// From the text that an import records.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let [clusterset, region, account, layout] = text.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            clusterset: clusterset.parse().ok()?,
            region: printable(region),
            layout: match layout.strip_prefix("single:") {
                Some(name) => Layout::Single(printable(name).into()),
                None => (layout == "per-namespace").then_some(Layout::PerNamespace)?,
            },
            account: (account != "-").then(|| printable(account)),
        })
    }

    /// The first setting that makes the two differ, the account aside.
    pub(crate) fn other_setting(&self, other: &Self) -> Option<&'static str> {
        if self.clusterset != other.clusterset {
            Some("--clusterset-id (the chart's clustersetId)")
        } else if self.region != other.region {
            Some("--cloud-map-region (the chart's cloudMap.region or aws.region)")
        } else {
            (self.layout != other.layout)
                .then_some("--cloud-map-namespace (the chart's cloudMap.namespace)")
        }
    }

    /// Whether `recorded` is this origin, the account aside.
    pub fn matches_settings(&self, recorded: &str) -> bool {
        Self::parse(recorded).is_some_and(|recorded| self.other_setting(&recorded).is_none())
    }

    /// A sentence with the command that removes what the cluster has there.
    pub(crate) fn how_to_prune(&self, cluster: &ClusterId) -> String {
        let account =
            (self.account.iter()).map(|id| format!(", with credentials of the account {id}"));
        let (account, command) = (String::from_iter(account), self.prune_command(cluster));
        format!(
            "To remove this cluster's earlier records, which are billed, run{account}: `{command}`"
        )
    }

    pub(crate) fn prune_command(&self, cluster: &ClusterId) -> String {
        let word = |text: &str| match is_label_value(text) {
            true => text.into(),
            false => format!("'{}'", text.replace('\'', r"'\''")),
        };
        let layout = match &self.layout {
            Layout::PerNamespace => String::new(),
            Layout::Single(name) => format!(" --cloud-map-namespace={}", word(name)),
        };
        format!(
            "cloudmap-mcs prune --cluster={cluster} --clusterset-id={} --cloud-map-region={}{layout} --yes",
            word(self.clusterset.as_str()),
            word(&self.region),
        )
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let account = self.account.as_deref().unwrap_or("-");
        write!(
            f,
            "{} {} {account} {}",
            self.clusterset, self.region, self.layout
        )
    }
}

/// Where the controller looks now, for one service.
#[derive(Clone, Debug)]
pub struct CurrentOrigin {
    pub origin: Origin,
    /// If the service has no namespace: the owners of all that have been visible, once listed.
    pub accounts: Option<BTreeSet<String>>,
    /// The owner of the feed's namespace, if clusters have pages there.
    pub pages_account: Option<String>,
}

impl CurrentOrigin {
    /// Whether an import with this recorded origin belongs somewhere else.
    pub fn differs_from(&self, recorded: &str) -> bool {
        // One that somebody has edited is restored, like any other edit.
        let (here, Some(recorded)) = (&self.origin, Origin::parse(recorded)) else {
            return false;
        };
        let is_other = |account: &String| {
            self.pages_account.as_ref() != Some(account)
                && match (&self.accounts, &here.account) {
                    (Some(accounts), _) => !accounts.contains(account),
                    (None, Some(owner)) => owner != account,
                    (None, None) => false,
                }
        };
        recorded.account.as_ref().is_some_and(is_other) || here.other_setting(&recorded).is_some()
    }

    /// The message for an import whose recorded origin differs.
    pub fn explain(&self, recorded: &str) -> String {
        let setting = Origin::parse(recorded).and_then(|old| old.other_setting(&self.origin));
        let setting = setting.unwrap_or(
            "the AWS credentials or --cloud-map-role-arn (the chart's cloudMap.roleArn)",
        );
        let recorded = printable(recorded);
        format!(
            "This service was imported from \"{recorded}\" (clusterset, region, account, layout), but the \
             controller now looks elsewhere, so nothing is removed. If that is a mistake, correct {setting}. If \
             the move is meant, pass --confirm-move-from=\"{recorded}\" (the chart's confirmMoveFrom)"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(account: Option<&str>, accounts: Option<&[&str]>) -> CurrentOrigin {
        let origin = Origin {
            clusterset: "prod".parse().unwrap(),
            region: "us-west-2".into(),
            layout: Layout::PerNamespace,
            account: account.map(Into::into),
        };
        CurrentOrigin {
            pages_account: None,
            origin,
            accounts: accounts.map(|all| all.iter().map(|a| a.to_string()).collect()),
        }
    }

    #[test]
    fn any_difference_in_the_settings_counts_as_a_move() {
        let here = place(Some("1"), Some(&["1"]));
        assert!(!here.differs_from(&here.origin.to_string()));
        assert!(!here.differs_from("prod us-west-2 - per-namespace"));
        for other in [
            "prd us-west-2 1 per-namespace",
            "prod us-west-1 1 per-namespace",
            "prod us-west-2 2 per-namespace",
            "prod us-west-2 1 single:mesh",
        ] {
            assert!(here.differs_from(other), "{other}");
        }
    }

    #[test]
    fn a_missing_namespace_is_a_move_only_if_its_account_owns_no_visible_namespace() {
        let recorded = "prod us-west-2 1 per-namespace";
        assert!(!place(None, None).differs_from(recorded));
        assert!(!place(None, Some(&["1"])).differs_from(recorded));
        assert!(place(None, Some(&[])).differs_from(recorded));
        assert!(place(None, Some(&["2"])).differs_from(recorded));
    }

    #[test]
    fn advice_names_the_chart_value_and_a_command_that_a_shell_takes() {
        let here = place(Some("1"), None);
        for (recorded, value) in [
            ("prd us-west-2 1 per-namespace", "clustersetId"),
            ("prod us-west-1 1 per-namespace", "aws.region"),
            ("prod us-west-2 1 single:mesh", "cloudMap.namespace"),
            ("prod us-west-2 2 per-namespace", "cloudMap.roleArn"),
        ] {
            assert!(here.explain(recorded).contains(value), "{recorded}");
        }
        let odd = Origin::parse("a'$b us-west-1 - single:mesh").unwrap();
        let advice = odd.how_to_prune(&"blue".parse().unwrap());
        let flags = r"--cluster=blue --clusterset-id='a'\''$b' --cloud-map-region=us-west-1 --cloud-map-namespace=mesh --yes";
        assert!(advice.contains(flags), "{advice}");
    }
}
