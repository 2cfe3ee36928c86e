//! Counts and logs each instance that could not be read, once for as long as it stays.

use tracing::warn;

use crate::model::format::attributes::Flaw;
use crate::telemetry::Metrics;

/// Those of one Cloud Map service.
#[derive(Default)]
pub(crate) struct Skipped(Vec<(String, Flaw)>);

impl Skipped {
    pub(crate) fn report(
        &mut self,
        service: &str,
        mut skipped: Vec<(String, Flaw)>,
        metrics: &Metrics,
    ) {
        skipped.sort();
        let is_new = |one: &&(String, Flaw)| self.0.binary_search(one).is_err();
        for (id, flaw) in skipped.iter().filter(is_new) {
            let total = &metrics.skipped_records_total;
            total.with_label_values(&[flaw.as_str()]).inc();
            let what = match flaw {
                Flaw::Spec => {
                    "a record's MCS_SPEC is damaged or of a later format, so only its plain attributes count"
                }
                Flaw::Page => {
                    "a page is damaged, so its range keeps what it had until its cluster writes it again"
                }
                Flaw::PageVersion => {
                    "a page is of a later release, so its range keeps what it had. Upgrade this controller"
                }
                Flaw::PageLimit => {
                    "a page is refused, since its cluster exports over 250,000 services and endpoints to this one. Its range keeps what it had. Export less, or narrow --namespace-selector"
                }
                _ => "skipped a Cloud Map record that is not valid. Correct or deregister it",
            };
            warn!(service, instance = id, reason = flaw.as_str(), "{what}");
        }
        self.0 = skipped;
    }
}
