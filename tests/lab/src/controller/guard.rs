//! The tests' pod addresses are made up. So a controller may check them only inside the lab's own
//! network namespaces, which have no route out.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::nodes;

/// The variable for `--check-reachability`, which the chart sets.
pub const CHECKS: &str = "CLOUDMAP_MCS_CHECK_REACHABILITY";

/// In any spelling, and with any value but `false`.
fn asks_for_checks(command: &Command) -> bool {
    let mut arguments = command.get_args().map(|word| word.to_string_lossy());
    let mut variables = command.get_envs();
    arguments.any(|word| word.contains("check-reachability") && !word.ends_with("=false"))
        || variables
            .any(|(name, value)| name == CHECKS && value.is_some_and(|value| value != "false"))
}

fn is_isolated() -> bool {
    let has_way_out = |routes: String| {
        routes
            .lines()
            .any(|line| line.split('\t').nth(1) == Some("00000000"))
    };
    nodes::inside().is_some() && !fs::read_to_string("/proc/net/route").map_or(true, has_way_out)
}

pub(super) fn ensure_nothing_is_dialled(command: &Command) -> Result<()> {
    ensure!(
        !asks_for_checks(command) || is_isolated(),
        "--check-reachability would dial made-up addresses on this machine. Set {CHECKS}=false, or use nodes::enter_test"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::Launch;

    use super::*;

    #[test]
    fn no_command_with_checks_is_made_outside_the_lab() {
        let plain = || Launch::without_cluster("a", "http://127.0.0.1:1").program("true".as_ref());
        let is_refused = |launch: Launch| launch.command(&[], &[]).is_err();
        assert!(is_refused(plain().flag("--check-reachability")));
        assert!(is_refused(plain().flag("-check-reachability=1")));
        assert!(is_refused(plain().env(CHECKS, "true")));
        assert!(!is_refused(
            plain()
                .env(CHECKS, "false")
                .flag("--check-reachability=false")
        ));
        assert!(!is_refused(plain()));
    }
}
