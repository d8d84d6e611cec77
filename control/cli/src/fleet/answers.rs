//! What several chassis or proxies said, and which of them failed.

use anyhow::{Result, anyhow, ensure};
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};
use tenbin_api::{Client, Error};

use super::{Kind, Server};
use crate::output::short;

pub(crate) struct Answer<'a, T> {
    pub(crate) server: &'a Server,
    /// Its own name for itself.
    pub(crate) name: String,
    pub(crate) value: T,
}

pub(crate) struct Answers<'a, T> {
    kind: Kind,
    pub(crate) good: Vec<Answer<'a, T>>,
    /// Each address with its error.
    failed: Vec<(&'a str, Error)>,
    /// Whether any answered, and had nothing to do with the question.
    pub(super) has_bystander: bool,
}

impl<'a, T> Answers<'a, T> {
    pub(super) fn new(kind: Kind) -> Self {
        Self { kind, good: vec![], failed: vec![], has_bystander: false }
    }

    pub(super) fn add(&mut self, server: &'a Server, name: &str, value: T) {
        self.good.push(Answer { server, name: name.into(), value });
    }

    pub(crate) fn add_failure(&mut self, server: &'a Server, error: Error) {
        self.failed.push((&server.address, error));
    }

    /// Asks those that have answered something more, all at once.
    pub(crate) async fn then<U>(
        self,
        question: impl AsyncFn(&Client, T) -> Result<U, Error>,
    ) -> Answers<'a, U> {
        let mut next = Answers { failed: self.failed, ..Answers::new(self.kind) };
        let asked = self.good.into_iter().map(async |Answer { server, name, value }| {
            (server, name, question(&server.client, value).await)
        });
        for (server, name, answer) in join_all(asked).await {
            match answer {
                Ok(value) => next.good.push(Answer { server, name, value }),
                Err(error) => next.add_failure(server, error),
            }
        }
        next
    }

    pub(crate) fn filter_map<U>(self, change: impl Fn(T) -> Option<U>) -> Answers<'a, U> {
        let good = self.good.into_iter().filter_map(|Answer { server, name, value }| {
            Some(Answer { server, name, value: change(value)? })
        });
        Answers { good: good.collect(), failed: self.failed, ..Answers::new(self.kind) }
    }

    pub(crate) fn has_refusal(&self) -> bool {
        self.failed.iter().any(|(_, error)| error.status().is_some())
    }

    pub(crate) fn fail_the_rest(&mut self, why: &str) {
        let rest = self.good.drain(..).map(|it| (&*it.server.address, Error::Settings(why.into())));
        self.failed.extend(rest);
    }

    /// With this after the errors of those that failed.
    pub(crate) fn error(&self, what: String) -> anyhow::Error {
        anyhow!([self.errors(), vec![what]].concat().join("\n"))
    }

    pub(crate) fn errors(&self) -> Vec<String> {
        self.failed.iter().map(|(address, error)| format!("{address}: {error}")).collect()
    }

    /// How many were asked.
    pub(crate) fn count(&self) -> usize {
        self.good.len() + self.failed.len()
    }

    pub(crate) fn values(&self) -> Vec<&T> {
        self.good.iter().map(|answer| &answer.value).collect()
    }

    /// Fails at once if there is nothing to show: with the errors, and with `nothing` if any
    /// answered that the question was not for it.
    pub(crate) fn or_else(self, nothing: impl FnOnce() -> String) -> Result<Self> {
        if self.good.is_empty() {
            if !self.has_bystander {
                self.finish()?;
            }
            return Err(self.error(nothing()));
        }
        Ok(self)
    }

    /// Call this after showing the good answers.
    pub(crate) fn finish(&self) -> Result<()> {
        let errors = self.errors();
        ensure!(errors.is_empty(), errors.join("\n"));
        Ok(())
    }

    /// One object for each chassis or proxy, with either `key` or `error`.
    pub(crate) fn to_json(&self, key: &str) -> Value
    where
        T: Serialize,
    {
        self.to_json_by(|value| json!({key: value}))
    }

    /// The same with the fields of `more` beside each `key`.
    pub(crate) fn to_json_with(&self, key: &str, more: &Value) -> Value
    where
        T: Serialize,
    {
        self.to_json_by(|value| {
            let mut fields = more.clone();
            fields[key] = json!(value);
            fields
        })
    }

    /// `fields` makes an object of an answer.
    pub(crate) fn to_json_by(&self, fields: impl Fn(&T) -> Value) -> Value {
        let good = self.good.iter().map(|answer| {
            let mut fields = fields(&answer.value);
            fields["address"] = json!(answer.server.address);
            fields[self.kind.to_string()] = json!(answer.name);
            fields
        });
        let failed = self
            .failed
            .iter()
            .map(|(address, e)| json!({"address": address, "error": e.to_string()}));
        good.chain(failed).collect()
    }
}

impl<T> Answers<'_, (T, String)> {
    /// Of documents with their digests, the one that all have. There must be a good answer.
    pub(crate) fn agreed(&self, what: &str) -> Result<&T> {
        let (document, digest) = &self.good[0].value;
        let digests: Vec<_> =
            self.good.iter().map(|a| format!("{} has {}", a.name, short(&a.value.1))).collect();
        ensure!(
            self.good.iter().all(|answer| answer.value.1 == *digest),
            "the {what} differ, so ask one {}: {}",
            self.kind,
            digests.join(", ")
        );
        Ok(document)
    }
}
