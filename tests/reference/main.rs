//! Files made from the code. With `UPDATE_GENERATED=1` this writes them; otherwise it compares.
//!
//! As a test of the root package, this also makes `cargo test` build the binary that the
//! end-to-end tests run.

mod links;

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use anyhow::{Context, Result, ensure};
use clap::{Arg, Command, CommandFactory};
use cloudmap_mcs::api::{definitions_yaml, selectors_definition_yaml};
use cloudmap_mcs::testing::{Cli, Metrics, Operation};

fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn settle(path: &str, wanted: &str) -> Result<()> {
    if fs::read_to_string(file(path)).is_ok_and(|stored| stored == wanted) {
        return Ok(());
    }
    ensure!(
        env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1"),
        "{path} is out of date: run `make generate`"
    );
    Ok(fs::write(file(path), wanted)?)
}

/// Keeps a page's introduction, which ends with a comment, and settles what follows it.
fn settle_tables(path: &str, tables: &str) -> Result<()> {
    let page = fs::read_to_string(file(path))?;
    let (introduction, _) = page
        .split_once(" -->\n")
        .with_context(|| format!("{path} has lost its marker"))?;
    settle(path, &format!("{introduction} -->\n{tables}"))
}

fn table(title: &str, columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut lines = vec![columns.join(" | "), vec!["---"; columns.len()].join(" | ")];
    for row in rows {
        let cells: Vec<_> = row.iter().map(|cell| cell.replace('|', "\\|")).collect();
        lines.push(cells.join(" | "));
    }
    format!("\n## {title}\n\n| {} |\n", lines.join(" |\n| "))
}

fn code(words: impl IntoIterator<Item = impl ToString>) -> String {
    let words = words.into_iter().map(|word| word.to_string());
    let quoted: Vec<_> = words.map(|word| format!("`{word}`")).collect();
    quoted.join(", ")
}

fn usage(flag: &Arg) -> String {
    let choices = flag.get_possible_values();
    let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
    let value = match flag.get_value_names() {
        Some(names) if choices.is_empty() => names.join(" "),
        _ => choices.join("|"),
    };
    match flag.get_long() {
        None => value,
        Some(name) if flag.get_action().takes_values() => format!("--{name}={value}"),
        Some(name) => format!("--{name}"),
    }
}

fn flag_table<'a>(title: &str, flags: impl Iterator<Item = &'a Arg>) -> String {
    let rows = flags.map(|flag| {
        let short = flag.get_short().map(|letter| format!("-{letter}"));
        let defaults = flag.get_default_values().iter();
        vec![
            code(short.into_iter().chain([usage(flag)])),
            code(defaults.map(|value| value.display())),
            flag.get_help().map(ToString::to_string).unwrap_or_default(),
        ]
    });
    table(title, &["Flag", "Default", "Meaning"], rows)
}

fn shown(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|flag| !flag.is_hide_set())
}

#[test]
fn the_crds_folder_holds_what_the_binary_prints() -> Result<()> {
    let files = definitions_yaml()?;
    let output = process::Command::new(env!("CARGO_BIN_EXE_cloudmap-mcs"))
        .arg("crds")
        .env_clear()
        .output()?;
    let whole: String = files.iter().map(|(_, yaml)| yaml.as_str()).collect();
    assert_eq!(String::from_utf8(output.stdout)?, whole);
    for (name, yaml) in &files {
        settle(&format!("crds/{name}"), yaml)?;
    }
    let stored = fs::read_dir(file("crds"))?.count();
    assert_eq!(stored, files.len(), "delete the stray file in crds/");
    Ok(())
}

#[test]
fn the_chart_has_the_crd_of_its_admission_policy() -> Result<()> {
    let path = "charts/cloudmap-mcs/files/exportedselectors.yaml";
    settle(path, &selectors_definition_yaml()?)
}

/// The controller's own flags are listed with their chart values, which the suite `install` checks.
#[test]
fn the_manual_lists_every_subcommands_flags_and_every_rate() -> Result<()> {
    let command = Cli::command();
    let has =
        |command: &Command, flag: &Arg| shown(command).any(|other| other.get_id() == flag.get_id());
    let tools: Vec<_> = ["status", "doctor", "prune"]
        .iter()
        .map(|name| command.find_subcommand(name).context("no such subcommand"))
        .collect::<Result<_>>()?;
    let is_common = |flag: &Arg| tools.iter().all(|tool| has(tool, flag));

    let common = shown(tools[0]).filter(|flag| is_common(flag) && !has(&command, flag));
    let mut tables = flag_table("`status`, `doctor` and `prune`", common);
    for subcommand in command.get_subcommands() {
        let own = shown(subcommand).filter(|flag| !is_common(flag) && !has(&command, flag));
        let mut own = own.peekable();
        if own.peek().is_some() {
            tables += &flag_table(&code([subcommand.get_name()]), own);
        }
    }

    let rates = Operation::ALL.iter().map(|operation| {
        let (rate, burst) = operation.default_rate();
        vec![code([operation]), rate.to_string(), burst.to_string()]
    });
    let columns = ["Operation", "Calls a second", "Burst"];
    tables += &table("Default rates", &columns, rates);
    settle_tables("docs/flags.md", &tables)
}

/// The manual gives this rule in place of a column of names.
#[test]
fn each_flag_of_the_controller_has_a_variable_of_its_name() {
    for flag in Cli::command().get_arguments() {
        let name = flag.get_long().unwrap_or_default();
        let variable = format!("CLOUDMAP_MCS_{}", name.to_uppercase().replace('-', "_"));
        assert_eq!(flag.get_env(), Some(variable.as_ref()), "--{name}");
    }
}

#[test]
fn the_manual_lists_every_metric() -> Result<()> {
    let rows = Metrics::descriptions().into_iter().map(|metric| {
        vec![
            code([metric.name]),
            metric.kind.to_owned(),
            code(metric.labels),
            metric.help.to_owned(),
        ]
    });
    let columns = ["Metric", "Type", "Labels", "Meaning"];
    settle_tables("docs/metrics.md", &table("Reference", &columns, rows))
}

#[test]
fn metrics_follow_the_conventions_and_only_one_names_objects() {
    for metric in Metrics::descriptions() {
        let name = metric.name;
        assert_eq!(name.ends_with("_total"), metric.kind == "counter", "{name}");
        assert!(
            metric.kind != "histogram" || name.ends_with("_seconds"),
            "{name}"
        );
        let per_object = ["service", "name", "object_name"];
        assert_eq!(
            metric.labels.iter().any(|label| per_object.contains(label)),
            name == "cloudmap_mcs_unhealthy_object",
            "{name}"
        );
        // Prometheus gives these to each target, and would rename ours.
        let taken = ["instance", "job", "namespace", "pod", "cluster"];
        assert!(
            !metric.labels.iter().any(|label| taken.contains(label)),
            "{name}"
        );
    }
}
