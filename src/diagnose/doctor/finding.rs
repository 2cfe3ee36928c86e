//! The result of one check.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Outcome {
    Ok,
    /// It could not be checked, or does not apply.
    Skip,
    Warn,
    Fail,
}

/// A warning or a failure cannot be made without a remedy.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    pub result: Outcome,
    pub message: String,
    pub remedy: Option<String>,
}

/// Each with the name of its check.
pub(crate) type Findings = Vec<(&'static str, Finding)>;

impl Finding {
    fn new(result: Outcome, message: impl Display, remedy: Option<String>) -> Self {
        Self {
            result,
            message: message.to_string(),
            remedy,
        }
    }

    pub(crate) fn ok(message: impl Display) -> Self {
        Self::new(Outcome::Ok, message, None)
    }

    pub(crate) fn skip(message: impl Display) -> Self {
        Self::new(Outcome::Skip, message, None)
    }

    pub(crate) fn warn(message: impl Display, remedy: impl Display) -> Self {
        Self::new(Outcome::Warn, message, Some(remedy.to_string()))
    }

    pub(crate) fn fail(message: impl Display, remedy: impl Display) -> Self {
        Self::new(Outcome::Fail, message, Some(remedy.to_string()))
    }

    /// One warning for all `problems`, each with its remedy. `None` if there are none.
    pub(crate) fn warn_of<R: ToString>(
        problems: impl IntoIterator<Item = (String, R)>,
    ) -> Option<Self> {
        let all = problems.into_iter();
        let all = all.map(|(message, remedy)| (message, remedy.to_string()));
        let (messages, mut remedies): (Vec<_>, Vec<_>) = all.unzip();
        remedies.dedup();
        (!messages.is_empty()).then(|| Self::warn(messages.join("; "), remedies.join(". ")))
    }

    /// The same for rows of a problem, the objects that have it, and the remedy. A row without
    /// objects is left out.
    pub(crate) fn warn_of_listed(problems: &[(&str, String, &str)]) -> Option<Self> {
        let found = problems.iter().filter(|(_, which, _)| !which.is_empty());
        Self::warn_of(found.map(|(what, which, remedy)| (format!("{what}: {which}"), remedy)))
    }

    /// For one of our errors, which name their remedies.
    pub(crate) fn of_error(error: impl Display) -> Self {
        Self::fail(error, "Correct that, and run doctor again")
    }

    /// A problem stands, but nothing is in order for want of a read.
    pub(crate) fn needs(self, is_read: bool, what: &str) -> Self {
        match self.result {
            Outcome::Ok if !is_read => Self::skip(format!("it needs {what}")),
            _ => self,
        }
    }

    pub(crate) fn fail_if(mut self, is_serious: bool) -> Self {
        if is_serious {
            self.result = Outcome::Fail;
        }
        self
    }

    /// For what is expected at this point, such as before an installation.
    pub(crate) fn only_warn_if(mut self, expected: bool) -> Self {
        if expected && self.result == Outcome::Fail {
            self.result = Outcome::Warn;
        }
        self
    }
}
