//! The answer of `doctor`, and its text.

use std::fmt::Display;

use serde::Serialize;

use super::takeover::Preview;
use crate::diagnose::context::Site;
use crate::diagnose::output::{Report, counted, joined};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Ok,
    /// It could not be checked, or does not apply.
    Skip,
    Warn,
    Fail,
}

/// A warning or a failure cannot be made without a remedy.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub result: Outcome,
    pub message: String,
    pub remedy: Option<String>,
}

impl Finding {
    fn new(result: Outcome, message: impl Display, remedy: Option<String>) -> Self {
        Self {
            result,
            message: message.to_string(),
            remedy,
        }
    }

    pub fn ok(message: impl Display) -> Self {
        Self::new(Outcome::Ok, message, None)
    }

    pub fn skip(message: impl Display) -> Self {
        Self::new(Outcome::Skip, message, None)
    }

    pub fn warn(message: impl Display, remedy: impl Display) -> Self {
        Self::new(Outcome::Warn, message, Some(remedy.to_string()))
    }

    pub fn fail(message: impl Display, remedy: impl Display) -> Self {
        Self::new(Outcome::Fail, message, Some(remedy.to_string()))
    }

    /// For what is expected at this point, such as before an installation.
    pub fn excused_if(mut self, expected: bool) -> Self {
        if expected && self.result == Outcome::Fail {
            self.result = Outcome::Warn;
        }
        self
    }
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Serialize)]
pub struct Examination {
    #[serde(flatten)]
    pub site: Site,
    pub checks: Vec<Check>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takeover: Option<Preview>,
}

impl Examination {
    fn names(&self, outcome: Outcome) -> Vec<&'static str> {
        let checks = self
            .checks
            .iter()
            .filter(|check| check.finding.result == outcome);
        checks.map(|check| check.name).collect()
    }
}

impl Report for Examination {
    fn lines(&self) -> Vec<String> {
        let mut lines = self.site.lines();
        lines.push(String::new());
        for Check { name, finding } in &self.checks {
            let result = match finding.result {
                Outcome::Ok => "ok",
                Outcome::Skip => "skip",
                Outcome::Warn => "WARN",
                Outcome::Fail => "FAIL",
            };
            lines.push(format!("{result}\t{name}\t{}", finding.message));
            lines.extend(
                finding
                    .remedy
                    .iter()
                    .map(|remedy| format!("\t\t-> {remedy}")),
            );
        }
        lines.extend(self.takeover.iter().flat_map(Preview::lines));
        let verdict = match &self.names(Outcome::Fail)[..] {
            [] => "No check failed".into(),
            failed => format!(
                "{} failed: {}",
                counted(failed.len(), "check"),
                joined(failed)
            ),
        };
        let (warned, skipped) = (
            self.names(Outcome::Warn).len(),
            self.names(Outcome::Skip).len(),
        );
        lines.extend([
            String::new(),
            format!(
                "{verdict}. {}, {skipped} skipped.",
                counted(warned, "warning")
            ),
        ]);
        lines
    }

    fn succeeded(&self) -> bool {
        self.names(Outcome::Fail).is_empty()
    }
}
