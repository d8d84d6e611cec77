//! A backend that does as little as it can, on the clients' own thread.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::LazyLock,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    task::spawn_local,
};

const PORT: u16 = 8000;

/// It answers at every address of the loopback.
pub(super) fn address(number: usize) -> SocketAddr {
    (Ipv4Addr::from_bits(0x7f01_0001 + u32::try_from(number).expect("a small number")), PORT).into()
}

/// Each path's whole response, and where its body starts.
static RESPONSES: LazyLock<[(Vec<u8>, usize); 2]> = LazyLock::new(|| {
    [1 << 10, 1 << 20].map(|len| {
        let head = format!(
            "HTTP/1.1 200 OK\r\nServer: bench\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
             Content-Type: application/octet-stream\r\nContent-Length: {len}\r\n\r\n"
        );
        (head.bytes().chain((0..len).map(|_| rand::random::<u8>())).collect(), head.len())
    })
});

fn response(path: &[u8]) -> &'static (Vec<u8>, usize) {
    &RESPONSES[usize::from(path.starts_with(b"/large"))]
}

/// What a client must get.
pub(super) fn body(path: &str) -> &'static [u8] {
    let (whole, start) = response(path.as_bytes());
    &whole[*start..]
}

pub(super) async fn start() -> anyhow::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::UNSPECIFIED, PORT).into())?;
    let listener = socket.listen(4096)?;
    spawn_local(async move {
        while let Ok((socket, _)) = listener.accept().await {
            spawn_local(serve(socket));
        }
    });
    Ok(())
}

async fn serve(mut socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut head = Vec::with_capacity(1024);
    while socket.read_buf(&mut head).await? > 0 {
        if head.ends_with(b"\r\n\r\n") {
            socket.write_all(&response(&head["GET ".len()..]).0).await?;
            head.clear();
        }
    }
    Ok(())
}
