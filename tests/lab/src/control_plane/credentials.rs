//! Throwaway certificates, keys and tokens for one API server.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub(crate) const ADMIN: &str = "admin";
pub(crate) const CONTROLLER_GROUP: &str = "lab:controllers";
const CONTROLLER_USERS: usize = 64;

/// Each controller has a user of its own, so the audit log tells replicas apart.
pub(crate) fn controller_user(number: usize) -> String {
    format!("controller-{}", number % CONTROLLER_USERS)
}

pub(crate) struct Tokens {
    secret: String,
}

impl Tokens {
    pub(crate) fn of(&self, user: &str) -> String {
        format!("{user}.{}", self.secret)
    }
}

/// Writes `ca.crt`, `api.crt`, `api.key`, `sa.key`, `sa.pub` and `tokens.csv`.
pub(super) fn write(folder: &Path) -> Result<Tokens> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "lab-ca");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    fs::write(folder.join("ca.crt"), authority.pem())?;

    let server_key = KeyPair::generate()?;
    let server =
        CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&server_key, &authority)?;
    fs::write(folder.join("api.crt"), server.pem())?;
    fs::write(folder.join("api.key"), server_key.serialize_pem())?;

    let signing_key = KeyPair::generate()?;
    fs::write(folder.join("sa.key"), signing_key.serialize_pem())?;
    fs::write(folder.join("sa.pub"), signing_key.public_key_pem())?;

    // An unpublished key is the only secure randomness at hand.
    let secret = KeyPair::generate()?.public_key_raw()[1..17]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let tokens = Tokens { secret };
    let mut lines = format!("{},{ADMIN},{ADMIN},system:masters\n", tokens.of(ADMIN));
    for user in (0..CONTROLLER_USERS).map(controller_user) {
        writeln!(
            lines,
            "{},{user},{user},\"system:masters,{CONTROLLER_GROUP}\"",
            tokens.of(&user)
        )?;
    }
    fs::write(folder.join("tokens.csv"), lines)?;
    Ok(tokens)
}
