//! Opens a TCP connection that the program behind it never sees.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use socket2::SockRef;
use tokio::net::TcpSocket;

use crate::model::health::Answer;

/// The caller sets the deadline.
pub type Dialer = Arc<dyn Fn(SocketAddr) -> BoxFuture<'static, Answer> + Send + Sync>;

pub(crate) fn dial(target: SocketAddr) -> BoxFuture<'static, Answer> {
    Box::pin(async move {
        match connect(target).await {
            Ok(()) => Answer::Accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Answer::Refused,
            Err(_) => Answer::None,
        }
    })
}

/// The kernel holds the handshake's last packet back, and closing sends a reset in its place. So the
/// server never accepts the connection: no TLS log has it, and MySQL does not count it.
async fn connect(target: SocketAddr) -> io::Result<()> {
    let socket = match target {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
    #[cfg(target_os = "linux")]
    SockRef::from(&socket).set_tcp_quickack(false)?;
    socket.connect(target).await.map(drop)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_server_does_not_notice_and_a_closed_port_refuses() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let target = server.local_addr().unwrap();
        for _ in 0..100 {
            assert_eq!(dial(target).await, Answer::Accepted);
        }
        // The kernel completes a handshake after all if this thread loses the CPU for 200 ms in it.
        let noticed = server.incoming().map_while(Result::ok).count();
        assert!(noticed <= 2, "{noticed}");

        let closed = TcpSocket::new_v4().unwrap();
        closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        assert_eq!(dial(closed.local_addr().unwrap()).await, Answer::Refused);
    }
}
