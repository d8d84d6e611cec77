//! What a connection costs between its requests.

use std::any::Any;

use anyhow::{Result, ensure};

use super::{
    Bench,
    contenders::{HTTP, HTTPS},
    load::{Tls, connect, get_http1, get_http2},
    scale,
};
use crate::report::print_table;

const CONNECTIONS: u32 = 10_000;

pub(super) async fn run(bench: &Bench<'_>) -> Result<()> {
    let mut rows = vec![];
    let kinds = [
        ("HTTP/1.1", None),
        ("HTTP/1.1 over TLS", Some("http/1.1")),
        ("HTTP/2 over TLS", Some("h2")),
    ];
    for (number, (name, protocol)) in (6..).zip(kinds) {
        let tenbin = bench.tenbin(number, &scale::sites(1)).await?;
        let (tls, secure) =
            (Tls::new(bench.folder, protocol.unwrap_or_default())?, tenbin.address(HTTPS));
        let (before, mut buffer) = (tenbin.process.memory_mib("VmRSS"), vec![]);
        let mut open: Vec<Box<dyn Any>> = vec![];
        for _ in 0..CONNECTIONS {
            open.push(match protocol {
                None => {
                    let mut socket = connect(tenbin.address(HTTP)).await?;
                    get_http1(&mut socket, &mut buffer, 0, "/small", None)
                        .await
                        .map(|()| Box::new(socket))?
                }
                Some("h2") => {
                    let sender = tls.connect_http2(secure).await?;
                    get_http2(&sender, "/small", None).await.map(|()| Box::new(sender))?
                }
                Some(_) => {
                    let mut stream = tls.connect(secure).await?;
                    get_http1(&mut stream, &mut buffer, 0, "/small", None)
                        .await
                        .map(|()| Box::new(stream))?
                }
            });
        }
        let grown = tenbin.process.memory_mib("VmRSS") - before;
        let held = bench.api(&tenbin)?.status().await?.connections;
        ensure!(
            held >= CONNECTIONS,
            "it kept only {held} connections; is `ulimit -Hn` under 20000?"
        );
        rows.push([name.into(), format!("{:.1}", grown * 1024.0 / f64::from(CONNECTIONS))]);
    }
    println!("\n{CONNECTIONS} idle connections, each after one request");
    print_table(["", "KiB each, without the kernel's"], rows);
    Ok(())
}
