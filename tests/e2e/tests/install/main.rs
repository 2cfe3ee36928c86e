//! The chart, the kustomize install, the image, the IAM policies, the alerts and the dashboard.

mod access;
mod chart;
mod crds;
mod deploys;
mod generated;
mod helm;
mod monitoring;
mod packaging;
mod pods;
mod release;
mod support;
mod typed;
mod values;
