//! What the controller does when all goes well: the real binary against real API servers.

mod addresses;
mod api_client;
mod conflicts;
mod crds;
mod declared;
mod families;
mod feed;
mod identity;
mod lifecycle;
mod metadata;
mod modes;
mod namespaces;
mod reach;
mod rest;
mod restore;
mod routing;
mod services;
mod serving;
mod startup;
mod steering;
mod support;
mod validity;
