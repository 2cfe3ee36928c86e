//! Structured logs on standard error.

use std::error::Error;
use std::io::{self, IsTerminal};
use std::time::Duration;

use tokio::time::Instant;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{FilterExt, Targets, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Json,
    Text,
}

pub(crate) fn init(level: LevelFilter, format: Option<LogFormat>) {
    let terminal = io::stderr().is_terminal();
    // Libraries log each failed request, which we report ourselves, once. At their debug level
    // they would print credentials' headers, so even `trace` stops short of that.
    let libraries = if level >= LevelFilter::DEBUG {
        LevelFilter::INFO
    } else {
        LevelFilter::OFF
    };
    let filter = Targets::new()
        .with_default(libraries)
        .with_target("cloudmap_mcs", level);
    // A warning names its span even where the level hides info lines.
    let our_spans = filter_fn(|what| what.is_span() && what.target().starts_with("cloudmap_mcs"));
    let layer = fmt::layer().with_writer(io::stderr).with_target(false);
    let layer = match format.unwrap_or(if terminal {
        LogFormat::Text
    } else {
        LogFormat::Json
    }) {
        LogFormat::Json => layer
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
        LogFormat::Text => layer.with_ansi(terminal).boxed(),
    };
    tracing_subscriber::registry()
        .with(layer.with_filter(filter.or(our_spans)))
        .init();
}

/// A problem that lasts is logged again after this long.
pub(crate) const WARNING_INTERVAL: Duration = Duration::from_secs(120);

/// Keeps a problem that recurs from filling the log.
#[derive(Debug, Default)]
pub(crate) struct WarningLimit(Option<Instant>);

impl WarningLimit {
    /// Returns whether to warn now, and if so starts the next interval.
    pub(crate) fn take_turn(&mut self) -> bool {
        let is_due = self.0.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if is_due {
            self.0 = Some(Instant::now());
        }
        is_due
    }

    pub(crate) fn has_warned(&self) -> bool {
        self.0.is_some()
    }
}

/// An error with its causes, as one line that is safe to print.
pub(crate) fn describe(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    crate::model::printable(&text)
}
