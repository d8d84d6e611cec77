//! Generates bindings for a driver, against the installed DPDK.

use std::{env, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=src/driver.h");
    let cflags = Command::new("pkg-config").args(["--cflags", "libdpdk"]).output();
    let cflags = String::from_utf8(cflags.expect("pkg-config runs").stdout).expect("UTF-8 flags");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    bindgen::Builder::default()
        .header("src/driver.h")
        .clang_args(cflags.split_whitespace())
        .allowlist_file("src/driver.h")
        .allowlist_function("rte_(lcore_id|get_tsc_hz|zmalloc|timer_(subsystem_init|reset|stop))")
        .allowlist_type("rte_(mbuf|eth_(dev_info|stats|xstat(_name)?|rss_reta_entry64))")
        .opaque_type("rte_(mempool|bus)")
        .wrap_static_fns(true)
        .wrap_static_fns_path(out.join("inline"))
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .generate_comments(false)
        .generate()
        .expect("DPDK's headers and libclang: run scripts/setup")
        .write_to_file(out.join("bindings.rs"))
        .expect("OUT_DIR is writable");
    let mut inline = cc::Build::new();
    inline.file(out.join("inline.c")).include(".").flags(cflags.split_whitespace());
    inline.warnings(false).compile("inline");
    for library in ["rte_bus_vdev", "rte_eal"] {
        println!("cargo::rustc-link-lib={library}");
    }
}
