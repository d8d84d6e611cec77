//! Quinn at both ends.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use quinn::{
    ClientConfig, ConnectionId, ConnectionIdGenerator, Endpoint, EndpointConfig, ServerConfig,
    TokioRuntime, TransportConfig,
};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::Value;
use tenbin_lab::{
    Authority, Backend, Lab, Options, PATIENCE,
    plan::{CLIENT, CLIENTS, Family::V4, VIP, VIPS},
};

use super::{first_listener, recipe, serve, tenbin};

const NAME: &str = "shop.example";
const PIECES: usize = 8;
const PIECE_LEN: usize = 200_000;

/// A backend's number is its server ID.
struct ServerIds(u8);

impl ConnectionIdGenerator for ServerIds {
    fn generate_cid(&mut self) -> ConnectionId {
        ConnectionId::new(&[&[7, 0, self.0], &rand::random::<[u8; 5]>()[..]].concat())
    }

    fn cid_len(&self) -> usize {
        8
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

/// Sends each client one long stream of its number.
fn start_server(lab: &Lab, &Backend { number, ref host, .. }: &Backend) {
    let chain = vec![CertificateDer::from_pem_file(lab.folder().join("shop.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(lab.folder().join("shop.key")).unwrap();
    let mut config = EndpointConfig::default();
    config.cid_generator(move || Box::new(ServerIds(number)));
    let socket = host.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 443))).unwrap();
    let server = ServerConfig::with_single_cert(chain, key).unwrap();
    let endpoint = Endpoint::new(config, Some(server), socket, Arc::new(TokioRuntime)).unwrap();
    tokio::spawn(async move {
        while let Some(incoming) = endpoint.accept().await {
            tokio::spawn(async move {
                let connection = incoming.await?;
                let mut stream = connection.open_uni().await?;
                stream.write_all(&vec![number; PIECES * PIECE_LEN]).await?;
                anyhow::Ok(connection.closed().await)
            });
        }
    });
}

/// Reads each piece from another port. Returns the server's number, and the ports.
async fn download(lab: &Lab, vip: SocketAddr) -> (u8, Vec<u16>) {
    let (mut roots, mut transport) = (RootCertStore::empty(), TransportConfig::default());
    roots.add(CertificateDer::from_pem_file(lab.folder().join("ca.pem")).unwrap()).unwrap();
    let mut config = ClientConfig::with_root_certificates(roots.into()).unwrap();
    // No piece can come before the client has asked for it from its new port.
    transport.stream_receive_window(50_000_u32.into());
    config.transport_config(transport.into());
    let (socket, runtime) = (|| lab.client.udp_socket(V4), Arc::new(TokioRuntime));
    let endpoint = Endpoint::new(EndpointConfig::default(), None, socket(), runtime).unwrap();
    let connection = endpoint.connect_with(config, vip, NAME).unwrap().await.unwrap();
    let mut stream = connection.accept_uni().await.unwrap();
    let (mut file, mut ports) = (vec![0; PIECES * PIECE_LEN], vec![]);
    for piece in file.chunks_mut(PIECE_LEN) {
        ports.push(endpoint.local_addr().unwrap().port());
        stream.read_exact(piece).await.unwrap();
        endpoint.rebind(socket()).unwrap();
    }
    assert!(file.iter().all(|&byte| byte == file[0]));
    (file[0], ports)
}

#[tokio::test]
async fn a_download_goes_on_from_ports_that_the_hash_would_send_elsewhere() {
    let lab = Lab::new(Options::new(2, &["nat", "gre"]));
    Authority::new(&lab.folder().join("ca.pem")).issue(&lab.folder().join("shop"), NAME);
    lab.backends.iter().for_each(|backend| start_server(&lab, backend));
    let ((chassis, _), mut in_nat) = (serve(&lab, "http3"), recipe("http3"));
    first_listener(&mut in_nat)["forwarding"] = "nat".into();
    let (client, vip) = (CLIENTS.host(V4, CLIENT), SocketAddr::new(VIPS.host(V4, VIP), 443));
    let explain = |port: u16, more: &str| -> Value {
        let answer = tenbin(&chassis, &format!("explain --json udp {client}:{port} {vip}{more}"));
        serde_json::from_str::<Value>(&answer).unwrap()[0]["explanation"].take()
    };

    for slice in [None, Some(in_nat)] {
        slice.inspect(|slice| chassis.apply(slice));
        let until_one_would_stray = async {
            loop {
                let (number, ports) = download(&lab, vip).await;
                let server = format!("198.51.100.{number}");
                let strays = |&port: &u16| explain(port, "")["chosen"]["address"] != server;
                if let Some(port) = ports.into_iter().find(strays) {
                    let id = format!(" --connection-id 0700{number:02x}0102030405");
                    return assert_eq!(explain(port, &id)["named"]["address"], server);
                }
            }
        };
        tokio::time::timeout(PATIENCE, until_one_would_stray).await.unwrap();
    }
}
