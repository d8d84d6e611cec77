//! Requests of users who have signed in, beside the same requests to an open site.

use std::{fs, sync::Arc};

use anyhow::{Context, Result};
use serde_json::json;
use tenbin_lab::Issuer;
use tenbin_site::Rule;

use super::{
    Bench, CASES, ROUNDS,
    contenders::{Contender, HTTP, HTTPS},
    load::{HOST, Load, Protocol},
    rounds, scale,
};
use crate::report::{print_table, spread};

const USERS: usize = 64;

/// A proxy whose one route is behind sign-in, and the cookies of its users.
async fn guarded(
    bench: &Bench<'_>,
    number: u8,
    scheme: &str,
    port: u16,
) -> Result<(Contender, Vec<String>)> {
    let (origin, place) =
        (format!("{scheme}://{HOST}"), (Some(bench.host), ([127, 0, 0, 1], 9000 + port).into()));
    let issuer = Issuer::start(place, (bench.folder, bench.authority), &origin, 3600);
    let mut sites = scale::sites(1);
    let route = &mut Arc::make_mut(&mut sites.sites[0]).routes[0];
    route.listeners = Some(vec![scheme.into()]);
    // Where a sign-in ends. The backend can't answer while this thread waits for curl.
    route.rules.push(Rule::default());
    route.identity = serde_json::from_value(json!({
        "issuer": issuer.url, "clientId": Issuer::CLIENT_ID, "clientSecret": Issuer::CLIENT_SECRET,
        "ca": fs::read_to_string(bench.folder.join("ca.pem"))?, "allow": {"domains": ["shop.example"]},
    }))?;
    let proxy = bench.tenbin(number, &sites).await?;
    let cookie = |user| {
        let jar = format!("{scheme}{user}.cookies");
        let curl = || Issuer::curl(bench.folder, &jar, (HOST, proxy.address(port)));
        Issuer::sign_in(curl, &origin, &format!("user{user}@shop.example"));
        let text = fs::read_to_string(bench.folder.join(&jar))?;
        let line =
            text.lines().find(|line| line.contains("tenbin-session")).context("no session")?;
        Ok(line.split('\t').skip(5).collect::<Vec<_>>().join("="))
    };
    let cookies = (0..USERS).map(cookie).collect::<Result<_>>()?;
    Ok((proxy, cookies))
}

pub(super) async fn run(bench: &Bench<'_>) -> Result<()> {
    let (open, mut rows) = (bench.tenbin(20, &scale::sites(1)).await?, vec![]);
    for (number, case) in (21..).zip(&CASES[..2]) {
        let (scheme, port) =
            if case.protocol == Protocol::Http1 { ("http", HTTP) } else { ("https", HTTPS) };
        let (proxy, cookies) = guarded(bench, number, scheme, port).await?;
        let loads = [
            (&open, Load::new(bench.folder, &open, *case, 1).await?),
            (&proxy, Load::new(bench.folder, &proxy, *case, 1).await?.with_cookies(cookies)),
        ];
        let (rates, _) = rounds(&loads).await?;
        let shares: Vec<_> = (0..ROUNDS).map(|n| 100.0 * rates[1][n] / rates[0][n]).collect();
        rows.push([
            case.name.into(),
            spread(&rates[0], 0),
            spread(&rates[1], 0),
            spread(&shares, 0),
        ]);
    }
    println!("\nBehind sign-in: requests a CPU second");
    print_table(["", "open", "signed in", "% of open"], rows);
    Ok(())
}
