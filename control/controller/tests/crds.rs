#[test]
fn the_shipped_crds_are_those_of_the_types() {
    let printed = std::process::Command::new(env!("CARGO_BIN_EXE_tenbin-controller"))
        .arg("crds")
        .output()
        .unwrap();
    let shipped = include_bytes!("../../../conf/kubernetes/crds.yaml");
    assert!(printed.stdout == shipped, "run: tenbin-controller crds > conf/kubernetes/crds.yaml");
}
