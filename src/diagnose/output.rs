//! Answers go to standard output, as text or JSON. Progress goes to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tabwriter::TabWriter;

use crate::config::subcommands::OutputFormat;
use crate::telemetry::logs::describe;

/// How many names a sentence gives before it counts the rest.
const MAX_NAMES: usize = 5;

pub(crate) trait Report: Serialize {
    /// Tabs separate the cells of a table.
    fn lines(&self) -> Vec<String>;

    fn succeeded(&self) -> bool;
}

/// Prints the report and gives the exit code. With JSON output, an error is printed as JSON too.
pub(crate) fn print(format: OutputFormat, report: Result<impl Report>) -> Result<ExitCode> {
    let report = report.inspect_err(|error| {
        if format == OutputFormat::Json {
            let answer = serde_json::json!({"errors": [describe(error.as_ref())]});
            writeln!(io::stdout(), "{answer:#}").ok();
        }
    })?;
    let text = match format {
        OutputFormat::Text => aligned(&report.lines())?,
        OutputFormat::Json => serde_json::to_string_pretty(&report)? + "\n",
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ if report.succeeded() => Ok(ExitCode::SUCCESS),
        _ => Ok(ExitCode::FAILURE),
    }
}

fn aligned(lines: &[String]) -> Result<String> {
    let mut writer = TabWriter::new(Vec::new()).minwidth(0).padding(2);
    writer.write_all(lines.join("\n").as_bytes())?;
    writer.flush()?;
    let table = String::from_utf8(writer.into_inner()?)?;
    Ok(table
        .lines()
        .flat_map(|line| [line.trim_end(), "\n"])
        .collect())
}

pub(crate) fn progress(line: &str) {
    writeln!(io::stderr(), "{line}").ok();
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn joined(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

pub(crate) fn some_of(items: impl IntoIterator<Item: Display>) -> String {
    let mut items = items.into_iter();
    let first = joined(items.by_ref().take(MAX_NAMES));
    match items.count() {
        0 => first,
        rest => format!("{first} and {rest} more"),
    }
}

/// A blank line and the `lines`, or nothing if there are none.
pub(crate) fn paragraph(lines: impl IntoIterator<Item = String>) -> impl Iterator<Item = String> {
    let mut lines = lines.into_iter().peekable();
    let blank = lines.peek().map(|_| String::new());
    blank.into_iter().chain(lines)
}

pub(crate) fn error_lines(errors: &[String]) -> impl Iterator<Item = String> {
    paragraph(errors.iter().map(|error| format!("error: {error}")))
}

/// In the largest unit that fits twice.
pub(crate) fn roughly(span: Duration) -> String {
    let seconds = span.as_secs();
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let unit = units.into_iter().find(|(length, _)| seconds >= 2 * length);
    let (length, name) = unit.unwrap_or((1, "s"));
    format!("{}{name}", seconds / length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lists_and_spans_are_cut_short() {
        assert_eq!(some_of(1..=5), "1, 2, 3, 4, 5");
        assert_eq!(some_of(1..=600), "1, 2, 3, 4, 5 and 595 more");
        let spans = [119, 120, 7200, 400_000].map(|span| roughly(Duration::from_secs(span)));
        assert_eq!(spans, ["119s", "2m", "2h", "4d"]);
    }

    #[test]
    fn each_table_is_aligned_by_itself() {
        let lines = ["a\tb", "long\t", "", "x\ty"].map(String::from);
        assert_eq!(aligned(&lines).unwrap(), "a     b\nlong\n\nx  y\n");
    }
}
