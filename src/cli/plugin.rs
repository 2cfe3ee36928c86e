//! kubectl's habits: the binary as the plugin `kubectl mcs`, and flags before the subcommand.

use std::ffi::OsString;
use std::path::Path;

use clap::Command;

const PROGRAM: &str = "kubectl-mcs";

pub(super) fn is_plugin(arguments: &[OsString]) -> bool {
    let program = arguments.first().map(Path::new);
    program.and_then(Path::file_stem) == Some(PROGRAM.as_ref())
}

/// The subcommands alone. A bare `kubectl mcs` must not start a controller with its user's rights.
pub(super) fn subcommands_of(whole: &Command) -> Command {
    Command::new(PROGRAM)
        .bin_name("kubectl mcs")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Inspect Kubernetes Multi-Cluster Services on AWS Cloud Map")
        .subcommands(whole.get_subcommands().cloned())
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args_override_self(true)
}

/// Turns `-n shop status web` into `status -n shop web`.
pub(super) fn subcommand_first(command: &Command, mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut at = 1;
    while let Some(word) = arguments.get(at).and_then(|word| word.to_str()) {
        let (flag, value) = word
            .split_once('=')
            .map_or((word, None), |(flag, value)| (flag, Some(value)));
        if ["-n", "--namespace", "--context", "--kubeconfig"].contains(&flag) {
            at += if value.is_some() { 1 } else { 2 };
            continue;
        }
        if command.find_subcommand(word).is_some() {
            arguments[1..=at].rotate_right(1);
        }
        break;
    }
    arguments
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn only_kubectls_flags_move_behind_the_subcommand() {
        for (line, moved) in [
            ("x -n shop status web", "x status -n shop web"),
            (
                "x --context=a -n status doctor",
                "x doctor --context=a -n status",
            ),
            ("x --kubeconfig status", "x --kubeconfig status"),
            ("x --cluster-id=a status", "x --cluster-id=a status"),
            ("x status -n shop", "x status -n shop"),
            ("x -n", "x -n"),
        ] {
            let words = line.split(' ').map(Into::into).collect();
            let words = subcommand_first(&Cli::command(), words);
            assert_eq!(words.join(" ".as_ref()), moved);
        }
    }
}
