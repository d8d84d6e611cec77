//! Regular expressions. Each becomes a whole DFA, so that matching takes one step for each byte
//! whatever a tenant writes.

use std::error::Error;

use regex_automata::{
    Anchored, Input,
    dfa::{Automaton, StartKind, dense},
    nfa::thompson,
    util::syntax,
};

use crate::limits;

/// For the sets of states that become the DFA's. The time to compile grows with it.
const WORK_BYTES: usize = 24 << 10;

#[derive(Debug)]
pub struct Pattern(Box<dense::DFA<Vec<u32>>>);

impl Pattern {
    /// The whole of it.
    pub fn matches(&self, value: &[u8]) -> bool {
        let input = Input::new(value).anchored(Anchored::Yes).earliest(true);
        self.0.try_search_fwd(&input).is_ok_and(|found| found.is_some())
    }
}

pub fn pattern(text: &str) -> Result<Pattern, String> {
    let (most, syntax) =
        (Some(limits::PATTERN_BYTES), syntax::Config::new().unicode(false).utf8(false));
    let dfa = dense::Config::new()
        .start_kind(StartKind::Anchored)
        .dfa_size_limit(most)
        .determinize_size_limit(Some(WORK_BYTES));
    let mut builder = dense::Builder::new();
    builder
        .configure(dfa)
        .syntax(syntax)
        .thompson(thompson::Config::new().utf8(false).nfa_size_limit(most));
    let unusable = |error: &dyn Error| {
        let cause = std::iter::successors(Some(error), |&error| error.source())
            .last()
            .unwrap_or(error)
            .to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("{text:?} is not a usable regular expression: {cause}")
    };
    // Alone first, or `a)|(b` would pass and match more than it says.
    syntax::parse_with(text, &syntax).map_err(|error| unusable(&error))?;
    builder
        .build(&format!("(?:{text})\\z"))
        .map(|dfa| Pattern(dfa.into()))
        .map_err(|error| unusable(&error))
}
