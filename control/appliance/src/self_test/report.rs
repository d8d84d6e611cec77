//! The self-test's lines, as plain text for a bug report.

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Verdict {
    Ok,
    /// It works by a slower way.
    Slower,
    Unchecked,
    #[strum(to_string = "FAILED")]
    Failed,
}

pub(super) type Finding = (Verdict, String);

#[derive(Default)]
pub(super) struct Report {
    pub(super) failures: usize,
}

impl Report {
    pub(super) fn line(&mut self, subject: &str, (verdict, detail): Finding) {
        self.failures += usize::from(verdict == Verdict::Failed);
        println!("  {subject:<9} {:<9} {detail}", verdict.to_string());
    }
}
