//! One kind of block from a PEM file, and nothing else of it. Some files have a key among their
//! certificates, which are shown to an API's readers.

pub fn certificates(pem: &str) -> String {
    blocks(pem, &["CERTIFICATE"])
}

pub fn private_keys(pem: &str) -> String {
    blocks(pem, &["PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY"])
}

fn blocks(pem: &str, labels: &[&str]) -> String {
    let block = |rest: &str| {
        let (label, rest) = rest.split_once("-----").filter(|(label, _)| labels.contains(label))?;
        let (body, _) = rest.split_once(&format!("-----END {label}-----"))?;
        let digits: Vec<_> =
            body.chars().filter(|c| c.is_ascii_alphanumeric() || "+/=".contains(*c)).collect();
        let lines: String = digits.chunks(64).flat_map(|line| line.iter().chain(&['\n'])).collect();
        Some(format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n"))
    };
    pem.split("-----BEGIN ").skip(1).filter_map(block).collect()
}
