//! The answer of `doctor`, and its text.

use serde::Serialize;

use super::coredns;
use super::deploys::UnsafeWorkload;
use super::finding::{Finding, Outcome};
use super::takeover::Preview;
use crate::diagnose::context::Site;
use crate::diagnose::output::{Report, counted, joined};

#[derive(Serialize)]
pub(crate) struct Check {
    pub name: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Serialize)]
pub(crate) struct DoctorReport {
    #[serde(flatten)]
    pub site: Site,
    pub checks: Vec<Check>,
    #[serde(rename = "unsafeWorkloads", skip_serializing_if = "Vec::is_empty")]
    pub unsafe_workloads: Vec<UnsafeWorkload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takeover: Option<Preview>,
    /// The cluster's own, with the lines that it lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corefile: Option<String>,
}

impl DoctorReport {
    fn names(&self, outcome: Outcome) -> Vec<&'static str> {
        let checks = (self.checks.iter()).filter(|check| check.finding.result == outcome);
        checks.map(|check| check.name).collect()
    }
}

impl Report for DoctorReport {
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
            lines.extend(finding.remedy.iter().map(|text| format!("\t\t-> {text}")));
        }
        lines.extend(self.unsafe_workloads.iter().flat_map(UnsafeWorkload::lines));
        lines.extend(self.takeover.iter().flat_map(Preview::lines));
        lines.extend(
            self.corefile
                .iter()
                .flat_map(|text| coredns::commands(text)),
        );
        let failed = self.names(Outcome::Fail);
        let summary = match failed.len() {
            0 => "No check failed".into(),
            count => format!("{} failed: {}", counted(count, "check"), joined(failed)),
        };
        let warnings = counted(self.names(Outcome::Warn).len(), "warning");
        let skipped = self.names(Outcome::Skip).len();
        lines.push(format!("\n{summary}. {warnings}, {skipped} skipped."));
        lines
    }

    fn succeeded(&self) -> bool {
        self.names(Outcome::Fail).is_empty()
    }
}
