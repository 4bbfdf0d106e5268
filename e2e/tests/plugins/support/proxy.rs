//! An HTTP proxy that leads to the test's API server and nowhere else.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Dropping it cuts its connections.
pub struct Proxy {
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn start(port: u16, api_port: u16) -> Proxy {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut tunnels = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                tunnels.spawn(tunnel(client, api_port));
            }
        });
        Proxy { _task: task }
    }
}

async fn tunnel(client: TcpStream, api_port: u16) -> std::io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > "\r\n".len() {}
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", api_port)).await?).await.map(drop)
}
