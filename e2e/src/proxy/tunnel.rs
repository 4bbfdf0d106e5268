//! A forward proxy, by HTTP's CONNECT or by SOCKS5, that leads to one loopback port whatever it is asked for.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const SOCKS5: u8 = 5;

/// Dropping it cuts its connections.
pub struct Tunnel {
    _task: JoinSet<()>,
}

impl Tunnel {
    pub async fn start(port: u16, api_port: u16) -> Tunnel {
        Tunnel::with_login(port, api_port, None).await
    }

    /// `login` is the `USER:PASSWORD` that it demands.
    pub async fn with_login(port: u16, api_port: u16, login: Option<&'static str>) -> Tunnel {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut tunnels = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                tunnels.spawn(tunnel(BufReader::new(client), api_port, login));
            }
        });
        Tunnel { _task: task }
    }
}

type Client = BufReader<TcpStream>;

async fn tunnel(mut client: Client, api_port: u16, login: Option<&str>) -> io::Result<()> {
    let is_socks = client.fill_buf().await?.first() == Some(&SOCKS5);
    if if is_socks { socks5(&mut client, login).await? } else { connect(&mut client, login).await? } {
        copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", api_port)).await?).await?;
    }
    Ok(())
}

/// Whether the client is let through.
async fn connect(client: &mut Client, login: Option<&str>) -> io::Result<bool> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let mut head = String::new();
    while client.read_line(&mut head).await? > "\r\n".len() {}
    let is_known = login.is_none_or(|login| head.contains(&format!("Basic {}\r\n", BASE64_STANDARD.encode(login))));
    let status = if is_known { "200 OK" } else { "407 Proxy Authentication Required" };
    client.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?;
    Ok(is_known)
}

/// RFC 1928, with the login of RFC 1929.
async fn socks5(client: &mut Client, login: Option<&str>) -> io::Result<bool> {
    let (_version, _methods) = (client.read_u8().await?, counted(client).await?);
    client.write_all(&[SOCKS5, if login.is_some() { 2 } else { 0 }]).await?;
    if let Some(login) = login {
        let (_version, user, password) = (client.read_u8().await?, counted(client).await?, counted(client).await?);
        let is_known = [user, password].join(&b':') == login.as_bytes();
        client.write_all(&[1, (!is_known).into()]).await?;
        if !is_known {
            return Ok(false);
        }
    }
    match client.read_u32().await?.to_be_bytes() {
        [.., 1] => drop(client.read_u32().await?),
        [.., 4] => drop(client.read_u128().await?),
        _ => drop(counted(client).await?),
    }
    let _port = client.read_u16().await?;
    client.write_all(&[SOCKS5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).await?;
    Ok(true)
}

/// A length, and so many bytes.
async fn counted(client: &mut Client) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
