//! Turns the arguments and variables of a process into flags.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Command, CommandFactory, FromArgMatches, Parser};

use super::flags::{CommonFlags, ControllerFlags};
use crate::model::printable;

/// Go programs take `-leader-elect` too, and the AWS controller's arguments must keep working.
pub(crate) fn with_double_dashes(
    command: &Command,
    arguments: impl Iterator<Item = OsString>,
) -> Vec<OsString> {
    let is_long = |name: &str| {
        command
            .get_arguments()
            .any(|flag| flag.get_long() == Some(name))
    };
    let lengthen =
        |argument: OsString| match argument.to_str().and_then(|text| text.strip_prefix('-')) {
            Some(rest) if rest.split('=').next().is_some_and(is_long) => format!("--{rest}").into(),
            _ => argument,
        };
    arguments.map(lengthen).collect()
}

/// The flags of a controller that runs in a pod.
#[derive(Parser, Clone, Debug)]
#[command(no_binary_name = true, args_override_self = true)]
pub(crate) struct PodFlags {
    #[command(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    pub controller: ControllerFlags,
    /// Why the controller would exit at its start: a sentence for each value that it refuses.
    #[arg(skip)]
    pub refused: Vec<String>,
}

impl PodFlags {
    /// Parses a container's settings, and ignores this process's variables. A setting that does
    /// not parse is skipped: it may belong to another release, or refer to a variable.
    pub(crate) fn of_container(
        variables: &BTreeMap<&str, String>,
        arguments: impl Iterator<Item = String>,
    ) -> Result<Self, clap::Error> {
        let definitions = Self::command();
        let mut parser = definitions.clone().mut_args(|flag| flag.env(None));
        let mut refused = Vec::new();
        let mut parse = |arguments: &[OsString]| {
            parser
                .try_get_matches_from_mut(arguments)
                .inspect_err(|error| {
                    let is_of_value = [ErrorKind::InvalidValue, ErrorKind::ValueValidation]
                        .contains(&error.kind());
                    let text = error.to_string();
                    let line = text
                        .lines()
                        .next()
                        .filter(|line| is_of_value && !line.contains("$("));
                    refused.extend(line.map(|line| printable(line.trim_start_matches("error: "))));
                })
        };

        let arguments = with_double_dashes(&definitions, arguments.map(Into::into));
        let settings = arguments.chunk_by(|_, next| !next.to_string_lossy().starts_with('-'));
        let settings = settings.filter(|setting| parse(setting).is_ok());
        let mut accepted: Vec<_> = settings.flatten().cloned().collect();

        let given = parse(&accepted)?;
        let from_variables = definitions
            .get_arguments()
            .filter(|flag| {
                given.value_source(flag.get_id().as_str()) != Some(ValueSource::CommandLine)
            })
            .filter_map(|flag| {
                let value = variables.get(flag.get_env()?.to_str()?)?;
                Some([OsString::from(format!("--{}={value}", flag.get_long()?))])
            });
        accepted.extend(
            from_variables
                .filter(|setting| parse(setting).is_ok())
                .flatten(),
        );
        let flags = Self::from_arg_matches(&parse(&accepted)?)?;
        refused.extend(flags.controller.conflict().map(Into::into));
        Ok(Self { refused, ..flags })
    }
}
