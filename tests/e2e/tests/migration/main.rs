//! Sharing a clusterset with the AWS controller, replacing it, and spanning accounts and regions.

mod accounts;
mod clusterset;
mod fixtures;
mod manual;
mod namespaces;
mod networks;
mod support;
mod takeover;
