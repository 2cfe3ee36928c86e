//! Guards against a mistyped clusterset, region or account, whose reads succeed and are empty.

use std::collections::BTreeSet;
use std::fmt;

/// Where an import came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub clusterset: String,
    pub region: String,
    pub layout: String,
    /// The owner of its Cloud Map namespace, unless that did not exist yet.
    pub account: Option<String>,
}

impl Origin {
    /// Whether `recorded` is this origin, the account aside.
    pub fn matches_settings(&self, recorded: &str) -> bool {
        matches!(recorded.split(' ').collect::<Vec<_>>()[..], [clusterset, region, _, layout]
            if clusterset == self.clusterset && region == self.region && layout == self.layout)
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
        let here = &self.origin;
        let [_, _, account, _] = recorded.split(' ').collect::<Vec<_>>()[..] else {
            // Somebody edited it. It is restored like any other edit.
            return false;
        };
        let other_account = account != "-"
            && self.pages_account.as_deref() != Some(account)
            && match (&self.accounts, &here.account) {
                (Some(accounts), _) => !accounts.contains(account),
                (None, Some(owner)) => owner != account,
                (None, None) => false,
            };
        other_account || !here.matches_settings(recorded)
    }

    /// The message for an import whose recorded origin differs.
    pub fn explain(&self, recorded: &str) -> String {
        let recorded = crate::model::printable(recorded);
        format!(
            "This service was imported from \"{recorded}\" (clusterset, region, account, layout), but the \
             controller now looks elsewhere, so nothing is removed. Correct the setting or, if the move is \
             meant, start the controller with --confirm-move-from=\"{recorded}\""
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(account: Option<&str>, accounts: Option<&[&str]>) -> CurrentOrigin {
        let origin = Origin {
            clusterset: "prod".into(),
            region: "us-west-2".into(),
            layout: "per-namespace".into(),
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
}
