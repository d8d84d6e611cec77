//! The chassis and proxies that a command is for.

use std::{
    env,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{
    builder::{PathBufValueParser, StringValueParser},
    error::ErrorKind,
    parser::ValueSource,
};
use tenbin_api::{Client, Credentials, DEFAULT_SOCKET, proxy};

use crate::{
    fleet::{Fleet, Kind, Server},
    setting::{Setting, Strongest, WithSource, duration},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Which chassis or proxies")]
#[group(skip)]
pub(crate) struct Arguments {
    /// A chassis's API; repeat it, or separate several by commas
    #[arg(
        short,
        long,
        global = true,
        env = "TENBIN_CHASSIS",
        value_name = "URL",
        value_delimiter = ',', value_parser = WithSource(StringValueParser::new())
    )]
    chassis: Vec<Setting<String>>,
    /// A proxy's API, in the same way
    #[arg(long, global = true, env = "TENBIN_PROXIES", value_name = "URL", value_delimiter = ',', value_parser = WithSource(StringValueParser::new()))]
    proxy: Vec<Setting<String>>,
    /// The name in the proxies' certificate, if it is not their address
    #[arg(long, global = true, env = "TENBIN_SERVER_NAME", value_name = "NAME")]
    server_name: Option<String>,
    /// The authority that signed their certificates
    #[arg(long, global = true, env = "TENBIN_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A bearer token
    #[arg(long, global = true, env = "TENBIN_TOKEN_FILE", value_name = "FILE", value_parser = WithSource(PathBufValueParser::new()))]
    token_file: Option<Setting<PathBuf>>,
    /// A client certificate
    #[arg(long, global = true, env = "TENBIN_CERTIFICATE", value_name = "FILE", value_parser = WithSource(PathBufValueParser::new()))]
    certificate: Option<Setting<PathBuf>>,
    /// Its key
    #[arg(long, global = true, env = "TENBIN_KEY", value_name = "FILE", value_parser = WithSource(PathBufValueParser::new()))]
    key: Option<Setting<PathBuf>>,
    /// Without --chassis or --proxy, the socket of the one on this machine
    #[arg(
        long,
        global = true,
        env = "TENBIN_SOCKET",
        value_name = "FILE",
        default_value = DEFAULT_SOCKET,
        value_parser = WithSource(PathBufValueParser::new())
    )]
    socket: Setting<PathBuf>,
    /// How long to wait for each answer, such as 30 or 2m; by default 5 s for a status, and 120 s
    /// for the rest
    #[arg(long, global = true, env = "TENBIN_TIMEOUT", value_name = "SECONDS", value_parser = WithSource(duration))]
    timeout: Option<Setting<Duration>>,
}

pub(crate) struct Targets {
    chassis: Vec<String>,
    proxy: Vec<String>,
    /// `None` unless the user named it, since each kind has a default of its own.
    socket: Option<PathBuf>,
    server_name: Option<String>,
    ca: Option<PathBuf>,
    token_file: Option<PathBuf>,
    /// A certificate and its key.
    identity: [Option<PathBuf>; 2],
    timeout: Option<Duration>,
    /// From the flag alone: a variable that is set for answers is far too short for flows.
    pub(crate) wait_limit: Option<Duration>,
}

impl Targets {
    /// A flag that says where to go beats every variable that does, and so for who is asking. To a
    /// command that `takes_both`, chassis and proxies are no rivals.
    pub(crate) fn new(given: Arguments, takes_both: bool) -> Self {
        let Arguments {
            chassis,
            proxy,
            server_name,
            ca,
            token_file,
            certificate,
            key,
            socket,
            timeout,
        } = given;
        let listed = chassis.iter().chain(&proxy).map(|it| it.source).filter(|_| !takes_both);
        let places = Strongest::of(listed.chain([socket.source]));
        let [chassis, proxy] =
            [chassis, proxy].map(|all| all.into_iter().filter_map(|it| places.value(it)).collect());
        let pair_source = certificate.iter().chain(&key).map(|it| it.source).max();
        let pair = [certificate, key].map(|half| half.map(|it| it.value));
        let proofs = Strongest::of(token_file.iter().map(|it| it.source).chain(pair_source));
        let token_file = token_file.and_then(|it| proofs.value(it));
        let identity = pair_source.and_then(|source| proofs.value(Setting { value: pair, source }));
        Self {
            chassis,
            proxy,
            socket: places.value(socket),
            server_name,
            ca,
            token_file,
            identity: identity.unwrap_or_default(),
            wait_limit: timeout
                .clone()
                .and_then(|it| Strongest::of([ValueSource::CommandLine]).value(it)),
            timeout: timeout.map(|it| it.value),
        }
    }

    pub(crate) fn chassis(&self) -> Result<Fleet> {
        if !self.chassis.is_empty() {
            return self.remote(Kind::Chassis).map(Fleet);
        }
        // `tenbin --proxy URL drain` must not drain the chassis on this machine.
        ensure!(
            self.proxy.is_empty() || self.socket.is_some(),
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
        if self.socket.is_some() {
            return self.chassis();
        }
        match [Kind::Chassis, Kind::Proxy].map(|kind| self.local(kind)) {
            [Err(chassis), Err(proxy)] => anyhow::bail!("{chassis:#}\n{proxy:#}"),
            running => Ok(Fleet(running.into_iter().flatten().collect())),
        }
    }

    fn local(&self, kind: Kind) -> Result<Server> {
        let default = if kind == Kind::Proxy { proxy::DEFAULT_SOCKET } else { DEFAULT_SOCKET };
        let socket = self.socket.as_deref().unwrap_or(Path::new(default));
        let address = socket.display().to_string();
        UnixStream::connect(socket).with_context(|| {
            format!("name a {kind} with --{kind} or --socket: cannot connect to {address}")
        })?;
        Ok(self.server(address, kind, Client::local(socket)?))
    }

    fn server(&self, address: String, listed_as: Kind, client: Client) -> Server {
        let client = self.timeout.into_iter().fold(client, Client::with_timeout);
        let user =
            ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| env::var(name).ok());
        Server {
            address,
            listed_as,
            client: user.iter().fold(client, |it, user| it.with_user(user)),
        }
    }

    /// clap's `requires` would refuse half a pair in variables that a flag has overruled.
    fn identity(&self) -> Result<Option<(&Path, &Path)>, clap::Error> {
        match &self.identity {
            [Some(certificate), Some(key)] => Ok(Some((certificate, key))),
            [None, None] => Ok(None),
            _ => Err(clap::Error::raw(
                ErrorKind::MissingRequiredArgument,
                "a client certificate takes both --certificate and --key, or their variables\n",
            )),
        }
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
        let credentials = Credentials::read(ca, self.token_file.as_deref(), self.identity()?)?;
        let connect = |url: &String| {
            let client = match name {
                Some(name) => {
                    let found = Client::parse_url(url)?.socket_addrs(|| None);
                    let address = found.with_context(|| url.clone())?.into_iter().next();
                    Client::named(name, address.context("it has no address")?, &credentials)?
                }
                None => Client::new(url, &credentials)?,
            };
            Ok(self.server(url.clone(), kind, client))
        };
        urls.iter().map(connect).collect()
    }
}
