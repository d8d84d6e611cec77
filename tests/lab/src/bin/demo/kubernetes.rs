//! The tenant's story: apply a Gateway or a Service, and get a name that carries traffic.

use std::net::IpAddr;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tenbin_lab::{
    BIG_FILE,
    cluster::{
        Cluster, DNS, Platform, Proxy, Store, Wiki, ZONE,
        manifests::{endpoints, service},
    },
    fleet::Layout,
    output_of, wait_for, wait_until,
};

const GATEWAY: &str = "shop.default";

fn show(cluster: &Cluster, arguments: &str) {
    println!("   $ kubectl {arguments}");
    cluster.run(arguments).lines().for_each(|line| println!("   {line}"));
    println!();
}

fn resolve_when(platform: &Platform, name: &str, count: usize) -> Vec<IpAddr> {
    let resolve = || Some(platform.cluster.resolve(DNS, name)).filter(|vips| vips.len() == count);
    let vips = wait_for("the name", resolve);
    println!("   $ dig +short {name}.{ZONE}");
    for &vip in &vips {
        let client = &platform.fleet.lab().client;
        wait_until("the router to have a route", || !platform.fleet.next_hops(vip).is_empty());
        let page = output_of(client.command("curl").args(["-sSm3", &format!("http://{vip}/")]));
        let question = [&format!("@{vip}"), "+short", "TXT", "whoami.example"];
        let answer = output_of(client.command("dig").args(question));
        let server = page.split(' ').next().unwrap_or_default();
        println!(
            "   {vip:<12} curl reaches {server}, and dig reaches {}",
            answer.trim_matches('"')
        );
    }
    vips
}

pub(crate) fn run() {
    println!("Starting three chassis with BIRD, etcd, kube-apiserver and tenbin-controller...");
    let mut platform = Platform::new(Layout::n_plus_one());
    platform.fleet.site.lab.backends.iter_mut().for_each(|backend| backend.start_dns());
    platform.await_targets();
    println!("\n1. The administrator has applied conf/kubernetes and its examples/fleet.yaml.\n");
    show(&platform.cluster, "get dataplanetarget");

    println!("2. A tenant with a Service named shop applies examples/gateway.yaml.\n");
    platform.apply(service("shop", &[11, 12, 13]));
    platform.cluster.apply(Cluster::example("gateway"));
    wait_for("both replicas", || (platform.vips("shop").len() == 2).then_some(()));
    show(&platform.cluster, "get gateway,gatewayinstance");
    let vips = resolve_when(&platform, GATEWAY, 2);

    println!("\n3. Another applies examples/service.yaml, of type LoadBalancer.\n");
    platform.apply([endpoints("blog", "", &[12])]);
    platform.cluster.apply(Cluster::example("service"));
    platform.ingress("blog");
    show(&platform.cluster, "get service blog");
    resolve_when(&platform, "blog.svc.default", 1);

    println!("\n4. lb01 is killed. The spare serves its VIP, and the name stays as it is.\n");
    platform.fleet.await_holders(&vips[..1], &[1, 3]);
    platform.fleet.stop(1, SIGKILL);
    platform.expect("dataplane lb01", "", &["Reachable=False/Unreachable"]);
    platform.fleet.await_holders(&vips[..1], &[3]);
    resolve_when(&platform, GATEWAY, 2);

    println!("\n5. The spare is killed too, and that VIP leaves the name.\n");
    platform.fleet.stop(3, SIGKILL);
    resolve_when(&platform, GATEWAY, 1);

    println!("\n6. Both come back, and so does the VIP.\n");
    [1, 3].into_iter().for_each(|number| platform.fleet.start_again(number));
    platform.fleet.await_holders(&vips[..1], &[1, 3]);
    resolve_when(&platform, GATEWAY, 2);
    serve_https(&mut platform);
}

fn serve_https(platform: &mut Platform) {
    println!("\n7. The administrator starts two proxies, and applies examples/proxies.yaml.\n");
    let mut proxies = platform.with_proxies(2);
    show(&platform.cluster, "get proxypool");

    println!("8. A tenant applies examples/https.yaml: a Gateway of that class, and HTTPRoutes.\n");
    let store = Store::open(platform);
    show(&platform.cluster, "get gateway store");
    let lab = platform.fleet.lab();
    println!("   $ curl https://{}/client", store.name);
    println!("   {}", store.client_seen(lab));
    println!("   That is the client's own address, as the backend has it from X-Forwarded-For.");

    let leader = platform.fleet.next_hops(store.vip).pop_first().expect("a route");
    platform.fleet.await_holders(&[store.vip], &[leader, 3]);
    platform.fleet.await_sync(3, 2);
    let (mut socket, download) = (store.open_websocket(lab), store.begin_download(lab));
    socket.assert_echoes("before");
    let megabytes = BIG_FILE.len / 1_000_000;
    println!("\n9. lb{leader:02} is killed under a WebSocket and a download of {megabytes} MB.\n");
    platform.fleet.stop(leader, SIGKILL);
    socket.assert_echoes("after");
    println!("   The WebSocket still echoes, through the spare.");
    download.finish(platform.fleet.lab());
    drop(socket);
    println!("   The download has finished, with every byte right.");

    println!("\n10. Under load, a third proxy is added and the first is stopped.\n");
    let requests = store.under_load(platform.fleet.lab(), || {
        proxies.iter().for_each(Proxy::await_requests);
        proxies.push(platform.start_proxy(3));
        platform.set_pool(&[1, 2, 3]);
        proxies[2].await_requests();
        proxies[0].process.signal(SIGTERM);
        assert!(proxies[0].process.wait().success());
        platform.set_pool(&[2, 3]);
        proxies[1..].iter().for_each(Proxy::await_requests);
    });
    show(&platform.cluster, "get proxypool");
    println!("   None of the {requests} requests meanwhile has failed.");
    serve_behind_sign_in(platform);
}

fn serve_behind_sign_in(platform: &Platform) {
    println!("\n11. The administrator names an ACME authority, Pebble, in the ProxyPool.");
    let pebble = platform.with_authority(serde_json::Value::Null);
    println!(
        "    A tenant applies examples/sign-in.yaml: a Gateway, an HTTPRoute and an IdentityPolicy.\n"
    );
    let wiki = Wiki::open(platform, &pebble);
    show(&platform.cluster, "get gateway/wiki identitypolicy/wiki");
    let url = wiki.url("/plans");
    println!("   $ curl {url}");
    let answer = output_of(wiki.curl(platform, "nobody").args(["--write-out", "%{certs}", &url]));
    let issuer =
        answer.lines().find_map(|line| line.strip_prefix("Issuer:")).expect("a certificate");
    println!("   {}", answer.lines().next().unwrap_or_default());
    println!("   curl has verified the certificate, which is from {issuer}.");

    println!(
        "\n12. Two users sign in, at an OpenID provider. The policy lists the domain shop.example.\n"
    );
    for email in ["user@shop.example", "user@other.example"] {
        let page = wiki.sign_in(platform, email, "/plans");
        let texts = page.lines().filter_map(|line| line.strip_prefix("<p>")?.strip_suffix("</p>"));
        let refusal = texts.collect::<Vec<_>>().join(" ");
        println!("   {email:<19} {}", if refusal.is_empty() { &page } else { &refusal });
    }
    println!("\n   The greeting is the backend's, which has checked the proxy's JWT.");
}
