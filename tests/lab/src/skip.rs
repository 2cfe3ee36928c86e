//! The one way for a test to say that it did not run. The harness knows only passed and failed, so
//! `hack/test.sh` collects these notes, and lists them when it ends.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

/// Says that the calling test is skipped, and why: `return skip("it needs root")`.
pub fn skip(reason: &str) -> Result<()> {
    let test = test_name()?;
    // Not `eprintln`, which the test harness would hide.
    io::stderr().write_all(format!("skipped {test}: {reason}\n").as_bytes())?;
    note("LAB_SKIPPED", &format!("{test}: {reason}"))
}

/// Like [`skip`], but fails in CI, which must have all that the tests need.
pub fn skip_outside_ci(reason: &str) -> Result<()> {
    ensure!(
        env::var_os("CI").is_none_or(|value| value.is_empty()),
        "{reason}"
    );
    skip(reason)
}

/// Under `make test-quick`, ends the calling test with an error and notes it as left out.
pub(crate) fn unless_clusters_allowed() -> Result<()> {
    const LEFT_OUT: &str = "LAB_LEFT_OUT";
    if env::var_os(LEFT_OUT).is_some() {
        note(LEFT_OUT, &test_name()?)?;
        bail!("this test needs an API server, and {LEFT_OUT} is set");
    }
    Ok(())
}

/// Adds a line to the file that `variable` names, if it names one.
fn note(variable: &str, line: &str) -> Result<()> {
    if let Some(path) = env::var_os(variable) {
        let file = OpenOptions::new().create(true).append(true).open(path);
        // In one write, since tests run side by side.
        file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
            .with_context(|| format!("cannot write to the file that {variable} names"))?;
    }
    Ok(())
}

/// The test harness names each thread after its test.
pub(crate) fn test_name() -> Result<String> {
    Ok(thread::current()
        .name()
        .context("this is not a test's own thread")?
        .to_owned())
}
