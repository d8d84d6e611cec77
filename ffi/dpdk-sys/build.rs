//! Compiles the C shim and generates bindings against the installed DPDK.

use std::{env, path::PathBuf, process::Command};

/// DPDK functions whose signatures are the same in every supported release.
const FUNCTIONS: &str = "tenbin_.*|rte_(eal_init|version|strerror|thread_register|thread_unregister\
    |pktmbuf_pool_create|mempool_in_use_count|timer_manage\
    |eth_dev_(get_port_by_name|start|stop|reset|close|set_mtu|vlan_filter|adjust_nb_rx_tx_desc)\
    |eth_allmulticast_(en|dis)able|eth_promiscuous_enable|eth_[rt]x_queue_setup\
    |eth_xstats_get(_names)?)";

fn main() {
    println!("cargo::rerun-if-changed=src/shim.c");
    println!("cargo::rerun-if-changed=src/shim.h");

    let dpdk = pkg_config::Config::new()
        .atleast_version("22.11")
        .cargo_metadata(false)
        .probe("libdpdk")
        .expect("DPDK 22.11 or later is needed: install libdpdk-dev, or run scripts/setup");

    // The pkg-config crate leaves out `-include` and `-march`, which DPDK's headers need.
    let cflags = Command::new("pkg-config").args(["--cflags", "libdpdk"]).output();
    let cflags = String::from_utf8(cflags.expect("pkg-config runs").stdout).expect("UTF-8 flags");

    cc::Build::new()
        .file("src/shim.c")
        .flags(cflags.split_whitespace())
        .opt_level(3)
        .compile("tenbin_shim");
    // After the shim, so that the linker keeps the libraries that only the shim needs.
    for path in &dpdk.link_paths {
        println!("cargo::rustc-link-search=native={}", path.display());
    }
    for library in &dpdk.libs {
        println!("cargo::rustc-link-lib={library}");
    }

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    bindgen::Builder::default()
        .header("src/shim.h")
        .clang_args(cflags.split_whitespace())
        .allowlist_function(FUNCTIONS)
        .allowlist_type("tenbin_.*|rte_eth_xstat(_name)?")
        .allowlist_var("RTE_PKTMBUF_HEADROOM|TENBIN_.*")
        .allowlist_recursively(false)
        .derive_default(true)
        .generate_comments(false)
        .generate()
        .expect("bindgen needs libclang: install libclang-dev, or run scripts/setup")
        .write_to_file(out.join("bindings.rs"))
        .expect("OUT_DIR is writable");
}
