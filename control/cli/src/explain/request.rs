//! Which of a site's rules takes a request, and why.

use std::{io::Write, path::PathBuf};

use anyhow::{Error, Result};
use serde::Serialize;
use tenbin_api::proxy::{BackendShare, Explanation, Fault, Question};

use crate::{
    offline,
    output::{Output, first_few, plain, table},
    targets::Targets,
};

#[derive(PartialEq, Serialize)]
struct Explained {
    #[serde(flatten)]
    explanation: Explanation,
    /// The site's. A request may never get as far as its rule, or its rule may be left out.
    faults: Vec<Fault>,
}

impl Explained {
    fn new<'a>(explanation: Explanation, faults: impl Iterator<Item = &'a Fault>) -> Self {
        let faults = faults.filter(|fault| Some(&fault.site) == explanation.site.as_ref());
        Self { faults: faults.cloned().collect(), explanation }
    }

    fn show(&self, out: &mut Output) -> Result<()> {
        let Explanation { site, listener, path, rules, outcome, backends } = &self.explanation;
        let winner = rules.iter().find(|rule| rule.wins);
        let lines = [
            ("Site", site.as_ref()),
            ("Listener", listener.as_ref()),
            ("Path", path.as_ref()),
            ("Route", winner.map(|winner| &winner.route)),
            ("Rule", winner.map(|winner| &winner.rule)),
            ("Outcome", Some(outcome)),
        ];
        for (name, value) in lines {
            value.map_or(Ok(()), |value| writeln!(out, "{name:10}{}", plain(value)))?;
        }
        for BackendShare { weight, endpoints } in backends {
            writeln!(out, "Backend   {} (weight {weight})", first_few(endpoints, "no endpoints"))?;
        }
        if !rules.is_empty() {
            let rows = rules.iter().map(|rule| {
                let mark = if rule.wins { "wins" } else { "" };
                [mark, &rule.route, &rule.rule, &rule.matches, &rule.reason].map(String::from)
            });
            writeln!(out, "\n{}", table(["", "ROUTE", "RULE", "MATCH", "WHY"], &[], rows))?;
        }
        out.warnings(&self.faults)
    }
}

pub(super) async fn run(
    question: &Question,
    file: Option<PathBuf>,
    targets: &Targets,
    out: &mut Output,
) -> Result<()> {
    if let Some(path) = file {
        let sites = offline::prepared(&path, &tenbin_site::Sites::read(&path)?)?;
        let explanation = sites.table.explain(question).map_err(Error::msg)?;
        let explained = Explained::new(explanation, sites.faults());
        return if out.wants_json { out.json(&explained) } else { explained.show(out) };
    }

    let fleet = targets.proxies()?;
    let answers = fleet
        .ask_proxies(async |proxy, status| {
            Ok(Explained::new(proxy.explain(question).await?, status.faults.iter()))
        })
        .await?;
    if out.wants_json {
        out.json(&answers.to_json("explanation"))?;
    } else {
        // A pool's proxies mostly agree.
        for (index, alike) in answers.good.chunk_by(|a, b| a.value == b.value).enumerate() {
            let names: Vec<_> = alike.iter().map(|answer| plain(&answer.name)).collect();
            writeln!(out, "{}Proxy     {}", if index > 0 { "\n" } else { "" }, names.join(", "))?;
            alike[0].value.show(out)?;
        }
    }
    answers.finish()
}
