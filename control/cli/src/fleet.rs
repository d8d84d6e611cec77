//! The chassis that a command is for, and asking them all at once.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};
use tenbin_api::{Client, Credentials, DEFAULT_SOCKET, Error, Status};

#[derive(clap::Args)]
#[command(next_help_heading = "Which chassis")]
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
    /// The authority that signed the chassis's certificates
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
    /// Without --chassis, the socket of the chassis on this machine
    #[arg(long, global = true, env = "TENBIN_SOCKET", value_name = "FILE", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
}

pub(crate) struct Chassis {
    /// As the user wrote it.
    pub(crate) address: String,
    pub(crate) client: Client,
}

pub(crate) struct Fleet(pub(crate) Vec<Chassis>);

impl Targets {
    pub(crate) fn connect(&self) -> Result<Fleet> {
        if self.chassis.is_empty() {
            let address = self.socket.display().to_string();
            std::os::unix::net::UnixStream::connect(&self.socket).with_context(|| {
                format!("name a chassis with --chassis or --socket: cannot connect to {address}")
            })?;
            return Ok(Fleet(vec![Chassis { address, client: Client::local(&self.socket)? }]));
        }
        let ca: &Path = self
            .ca
            .as_deref()
            .context("--chassis needs --ca, the authority that signed its certificate")?;
        let identity = self.certificate.as_deref().zip(self.key.as_deref());
        let credentials = Credentials::read(ca, self.token_file.as_deref(), identity)?;
        let connect = |url: &String| {
            Ok(Chassis { address: url.clone(), client: Client::new(url, &credentials)? })
        };
        self.chassis.iter().map(connect).collect::<Result<_>>().map(Fleet)
    }
}

pub(crate) struct Answer<'a, T> {
    pub(crate) chassis: &'a Chassis,
    /// The chassis's own name for itself.
    pub(crate) name: String,
    pub(crate) value: T,
}

pub(crate) struct Answers<'a, T> {
    pub(crate) good: Vec<Answer<'a, T>>,
    /// Each address with its error.
    failed: Vec<(&'a str, Error)>,
}

impl Fleet {
    /// `question` gives `None` for a chassis that it does not concern.
    pub(crate) async fn ask<T>(
        &self,
        question: impl AsyncFn(&Client, Status) -> Result<Option<T>, Error>,
    ) -> Answers<'_, T> {
        let asked = self.0.iter().map(async |chassis| {
            let status = chassis.client.status().await?;
            let name = status.name.clone();
            Ok(question(&chassis.client, status).await?.map(|value| Answer {
                chassis,
                name,
                value,
            }))
        });
        let mut answers = Answers { good: vec![], failed: vec![] };
        for (chassis, answer) in self.0.iter().zip(join_all(asked).await) {
            match answer {
                Ok(answer) => answers.good.extend(answer),
                Err(error) => answers.failed.push((&chassis.address, error)),
            }
        }
        answers
    }

    /// Asks those that hold the label, or all if none is given.
    pub(crate) async fn ask_holders<T>(
        &self,
        label: Option<&str>,
        question: impl AsyncFn(&Client) -> Result<T, Error>,
    ) -> Result<Answers<'_, T>> {
        let answers = self.ask(async |client, status| {
            match label.is_none_or(|l| status.label(l).is_some()) {
                true => question(client).await.map(Some),
                false => Ok(None),
            }
        });
        answers
            .await
            .or_else(|| format!("no listed chassis holds label {:?}", label.unwrap_or_default()))
    }
}

impl<T> Answers<'_, T> {
    /// Fails at once if there is nothing to show: with the chassis's errors, or else with `nothing`.
    pub(crate) fn or_else(self, nothing: impl FnOnce() -> String) -> Result<Self> {
        if self.good.is_empty() {
            self.finish()?;
            bail!(nothing());
        }
        Ok(self)
    }

    /// Call this after showing the good answers.
    pub(crate) fn finish(&self) -> Result<()> {
        let errors: Vec<_> =
            self.failed.iter().map(|(address, error)| format!("{address}: {error}")).collect();
        ensure!(errors.is_empty(), errors.join("\n"));
        Ok(())
    }

    /// One object for each chassis, with either `key` or `error`.
    pub(crate) fn to_json(&self, key: &str) -> Value
    where
        T: Serialize,
    {
        let good = self
            .good
            .iter()
            .map(|a| json!({"address": a.chassis.address, "chassis": a.name, key: a.value}));
        let failed = self
            .failed
            .iter()
            .map(|(address, e)| json!({"address": address, "error": e.to_string()}));
        good.chain(failed).collect()
    }
}
