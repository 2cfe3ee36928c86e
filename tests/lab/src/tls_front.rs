//! An HTTPS proxy that poses as Cloud Map's public endpoints, for clients that cannot be given another.
//!
//! It answers `CONNECT` itself, with a certificate from a CA of its own, and hands the plain
//! bytes to one loopback server. It never connects to the host that was asked for.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

use crate::Launch;
use crate::nodes::HUB;
use crate::process::scratch_folder;

/// Stops, and closes its connections, when it is dropped.
pub struct TlsFront {
    address: SocketAddr,
    folder: TempDir,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
}

struct Shared {
    targets: Vec<String>,
    acceptor: TlsAcceptor,
    backend: SocketAddr,
    requested: Mutex<Vec<String>>,
}

impl TlsFront {
    /// Serves the control and discovery endpoints of `region` from `backend`, and refuses all other hosts.
    pub async fn start(region: &str, backend: SocketAddr) -> Result<Self> {
        let hosts =
            ["", "data-"].map(|plane| format!("{plane}servicediscovery.{region}.amazonaws.com"));
        Self::posing_as(&hosts, 443, backend).await
    }

    /// Like [`Self::start`], for other hosts.
    pub async fn posing_as(hosts: &[String], port: u16, backend: SocketAddr) -> Result<Self> {
        ensure!(
            backend.ip().is_loopback(),
            "the server behind the TLS front must be on loopback, not {backend}"
        );
        let (authority, acceptor) = certify(hosts)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared {
            targets: hosts.iter().map(|host| format!("{host}:{port}")).collect(),
            acceptor,
            backend,
            requested: Mutex::default(),
        });
        let mut server = JoinSet::new();
        server.spawn(serve(listener, shared.clone()));
        let front = Self {
            address,
            folder: scratch_folder("tls-front")?,
            shared,
            _server: server,
        };
        fs::write(front.ca_bundle(), authority)?;
        Ok(front)
    }

    pub fn proxy_url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn ca_bundle(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// Makes a controller use its SDK's default endpoints, through this proxy. API servers are exempt.
    pub fn route(&self, launch: Launch) -> Launch {
        launch
            .without_env("AWS_ENDPOINT_URL")
            .env("HTTPS_PROXY", self.proxy_url())
            .env("HTTP_PROXY", self.proxy_url())
            .env("NO_PROXY", format!("{},{HUB}", Ipv4Addr::LOCALHOST))
            .env("AWS_CA_BUNDLE", self.ca_bundle())
    }

    /// Turns a launch into one of the AWS controller at `binary`, whose SDK ignores `AWS_ENDPOINT_URL`.
    ///
    /// It does nothing until [`crate::Cluster::set_identity`] has been called.
    pub fn aws_controller(&self, launch: Launch, binary: &Path) -> Launch {
        self.route(launch).program(binary).without_identity_flags()
    }

    /// The target of every request so far, as `host:port`, refused ones included.
    pub fn requested(&self) -> Vec<String> {
        self.shared.requested.lock().clone()
    }
}

/// A new CA's certificate, and an acceptor with a certificate that it signed for `hosts`.
fn certify(hosts: &[String]) -> Result<(String, TlsAcceptor)> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "lab TLS front");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(hosts)?.signed_by(&key, &authority)?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )?;
    Ok((authority.pem(), Arc::new(config).into()))
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let mut tunnels = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        // A failed tunnel shows at its client.
        while tunnels.try_join_next().is_some() {}
        tunnels.spawn(tunnel(client, shared.clone()));
    }
}

async fn tunnel(client: TcpStream, shared: Arc<Shared>) -> Result<()> {
    client.set_nodelay(true)?;
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut head).await? > 0, "the client left");
    }
    let mut words = head.split_whitespace();
    let (method, target) = (
        words.next().unwrap_or_default(),
        words.next().unwrap_or_default(),
    );
    shared.requested.lock().push(target.to_owned());
    if method != "CONNECT" || !shared.targets.iter().any(|served| served == target) {
        return Ok(client
            .write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
            .await?);
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let mut client = shared.acceptor.accept(client).await?;
    let mut backend = TcpStream::connect(shared.backend).await?;
    backend.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut backend).await?;
    Ok(())
}
