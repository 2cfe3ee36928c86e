//! The TLS front is what keeps a client with fixed endpoints on loopback.

use std::net::Ipv4Addr;

use anyhow::Result;
use mcs_lab::REGION;
use mcs_lab::tls_front::TlsFront;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[tokio::test]
async fn the_tls_front_opens_tunnels_to_cloud_map_alone() -> Result<()> {
    let backend = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let front = TlsFront::start(REGION, backend.local_addr()?).await?;
    let cases = [
        (
            format!("servicediscovery.{REGION}.amazonaws.com:443"),
            "200",
        ),
        (
            format!("data-servicediscovery.{REGION}.amazonaws.com:443"),
            "200",
        ),
        (backend.local_addr()?.to_string(), "403"),
    ];
    for (target, status) in &cases {
        let mut proxy = TcpStream::connect(front.proxy_url().trim_start_matches("http://")).await?;
        proxy
            .write_all(format!("CONNECT {target} HTTP/1.1\r\n\r\n").as_bytes())
            .await?;
        let mut answer = String::new();
        BufReader::new(proxy).read_line(&mut answer).await?;
        assert_eq!(answer.split(' ').nth(1), Some(*status), "{target}");
    }
    assert_eq!(front.requested(), cases.map(|(target, _)| target));
    Ok(())
}
