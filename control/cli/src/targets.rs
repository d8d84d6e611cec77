//! The chassis and proxies that a command is for.

use std::{
    ffi::OsStr,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::{
    Arg, Command,
    builder::{PathBufValueParser, TypedValueParser},
    parser::ValueSource,
};
use tenbin_api::{Client, Credentials, DEFAULT_SOCKET, proxy};

use crate::fleet::{Fleet, Kind, Server};

#[derive(clap::Args)]
#[command(next_help_heading = "Which chassis or proxies")]
pub(crate) struct Targets {
    /// A chassis's API; repeat it, or separate several by commas
    #[arg(
        short,
        long,
        global = true,
        env = "TENBIN_CHASSIS",
        value_name = "URL",
        value_delimiter = ','
    )]
    chassis: Vec<String>,
    /// A proxy's API, in the same way
    #[arg(long, global = true, env = "TENBIN_PROXIES", value_name = "URL", value_delimiter = ',')]
    proxy: Vec<String>,
    /// The name in the proxies' certificate, if it is not their address
    #[arg(long, global = true, env = "TENBIN_SERVER_NAME", value_name = "NAME")]
    server_name: Option<String>,
    /// The authority that signed their certificates
    #[arg(long, global = true, env = "TENBIN_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A bearer token
    #[arg(long, global = true, env = "TENBIN_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A client certificate
    #[arg(long, global = true, env = "TENBIN_CERTIFICATE", value_name = "FILE", requires = "key")]
    certificate: Option<PathBuf>,
    /// Its key
    #[arg(long, global = true, env = "TENBIN_KEY", value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
    /// Without --chassis or --proxy, the socket of the one on this machine
    #[arg(
        long,
        global = true,
        env = "TENBIN_SOCKET",
        value_name = "FILE",
        default_value = DEFAULT_SOCKET,
        value_parser = SocketParser
    )]
    socket: Socket,
}

/// `None` unless the user named it, since each kind has a default of its own.
#[derive(Clone)]
struct Socket(Option<PathBuf>);

#[derive(Clone)]
struct SocketParser;

impl TypedValueParser for SocketParser {
    type Value = Socket;

    fn parse_ref(&self, c: &Command, a: Option<&Arg>, path: &OsStr) -> Result<Socket, clap::Error> {
        PathBufValueParser::new().parse_ref(c, a, path).map(|path| Socket(Some(path)))
    }

    fn parse_ref_(
        &self,
        command: &Command,
        argument: Option<&Arg>,
        path: &OsStr,
        source: ValueSource,
    ) -> Result<Socket, clap::Error> {
        match source {
            ValueSource::DefaultValue => Ok(Socket(None)),
            _ => self.parse_ref(command, argument, path),
        }
    }
}

impl Targets {
    pub(crate) fn chassis(&self) -> Result<Fleet> {
        if !self.chassis.is_empty() {
            return self.remote(Kind::Chassis).map(Fleet);
        }
        // `tenbin --proxy URL drain` must not drain the chassis on this machine.
        ensure!(
            self.proxy.is_empty() || self.socket.0.is_some(),
            "this is for chassis, not proxies: name one with --chassis or --socket"
        );
        Ok(Fleet(vec![self.local(Kind::Chassis)?]))
    }

    pub(crate) fn proxies(&self) -> Result<Fleet> {
        Ok(Fleet(match (&self.proxy[..], &self.chassis[..]) {
            ([], []) => vec![self.local(Kind::Proxy)?],
            ([], _) => self.remote(Kind::Chassis)?,
            _ => self.remote(Kind::Proxy)?,
        }))
    }

    /// With none named, those that run on this machine.
    pub(crate) fn all(&self) -> Result<Fleet> {
        let mut named = self.remote(Kind::Chassis)?;
        named.extend(self.remote(Kind::Proxy)?);
        if !named.is_empty() {
            return Ok(Fleet(named));
        }
        if self.socket.0.is_some() {
            return self.chassis();
        }
        match [Kind::Chassis, Kind::Proxy].map(|kind| self.local(kind)) {
            [Err(chassis), Err(proxy)] => anyhow::bail!("{chassis:#}\n{proxy:#}"),
            running => Ok(Fleet(running.into_iter().flatten().collect())),
        }
    }

    fn local(&self, kind: Kind) -> Result<Server> {
        let default = if kind == Kind::Proxy { proxy::DEFAULT_SOCKET } else { DEFAULT_SOCKET };
        let socket = self.socket.0.as_deref().unwrap_or(Path::new(default));
        let address = socket.display().to_string();
        UnixStream::connect(socket).with_context(|| {
            format!("name a {kind} with --{kind} or --socket: cannot connect to {address}")
        })?;
        Ok(Server { address, listed_as: kind, client: Client::local(socket)? })
    }

    fn remote(&self, kind: Kind) -> Result<Vec<Server>> {
        let (urls, name) = match kind {
            Kind::Chassis => (&self.chassis, None),
            Kind::Proxy => (&self.proxy, self.server_name.as_deref()),
        };
        if urls.is_empty() {
            return Ok(vec![]);
        }
        let no_ca = || format!("--{kind} needs --ca, the authority that signed its certificate");
        let ca = self.ca.as_deref().with_context(no_ca)?;
        let identity = self.certificate.as_deref().zip(self.key.as_deref());
        let credentials = Credentials::read(ca, self.token_file.as_deref(), identity)?;
        let connect = |url: &String| {
            let client = match name {
                Some(name) => {
                    let found = Client::parse_url(url)?.socket_addrs(|| None);
                    let address = found.with_context(|| url.clone())?.into_iter().next();
                    Client::named(name, address.context("it has no address")?, &credentials)?
                }
                None => Client::new(url, &credentials)?,
            };
            Ok(Server { address: url.clone(), listed_as: kind, client })
        };
        urls.iter().map(connect).collect()
    }
}
