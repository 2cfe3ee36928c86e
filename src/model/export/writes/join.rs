//! Whether an export may be mirrored into a Cloud Map service that exists already.

use crate::model::format::Counts;

/// Why it may not, with the remedy. `was_joined` says that the export has had instances there: a
/// service with DNS records holds none while no endpoint is ready.
pub(crate) fn refusal(
    counts: Counts,
    has_dns_records: bool,
    (is_asked, was_joined): (bool, bool),
) -> Option<String> {
    let what = match counts.joinable() {
        _ if is_asked || has_dns_records && was_joined => return None,
        Some(true) => return None,
        Some(false) => "holds instances of another system, whose clients would reach these pods",
        None if has_dns_records => "has DNS records, which would publish these pods",
        None => return None,
    };
    Some(format!(
        "The Cloud Map service of this name {what}, so no instance is registered. To join it, annotate the \
         export with cloudmap-mcs.internal/format=instances"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_of_others_is_joined_only_if_asked_or_joined_already() {
        // Instances of this clusterset, of another and of none; DNS records; asked; joined before.
        for (instances, dns, asked, before, joins) in [
            ([0, 0, 0], false, false, false, true),
            ([0, 2, 0], false, false, false, true),
            ([0, 0, 1], false, false, false, false),
            ([0, 0, 1], false, false, true, false),
            ([0, 0, 1], true, true, false, true),
            ([1, 0, 1], true, false, false, true),
            ([0, 0, 0], true, false, false, false),
            ([0, 0, 0], true, false, true, true),
            ([0, 0, 1], true, false, true, true),
        ] {
            let counts = Counts {
                total: instances.iter().sum(),
                of_clusterset: instances[0],
                of_other_systems: instances[2],
            };
            let refused = refusal(counts, dns, (asked, before));
            assert_eq!(
                refused.is_none(),
                joins,
                "{counts:?} {dns} {asked} {before}"
            );
        }
    }
}
