//! Regular expressions. Each becomes a whole DFA, so that matching takes one step for each byte
//! whatever a tenant writes.
//!
//! Each of a DFA's transitions may take a walk over the whole NFA to find. So the product of their
//! sizes bounds the time to compile, and gives an expression its weight. A long text
//! weighs more too, since the NFA's compiler reads it again for each repeat.

use std::{collections::HashMap, error::Error, sync::Arc};

use regex_automata::{
    Anchored, Input,
    dfa::{Automaton, StartKind, dense},
    nfa::thompson::{self, NFA, WhichCaptures},
    util::syntax,
};
use regex_syntax::ast::{self, Ast, Flag};

use crate::limits::{PATTERN_BYTES, PATTERN_WEIGHT, PATTERNS};

/// For the sets of states that become the DFA's.
const WORK_BYTES: usize = 24 << 10;
/// Of the NFA's bytes times the DFA's. At worst that takes about a millisecond.
const UNIT_OF_WEIGHT: usize = 1 << 24;
/// Of the text, for as long.
const BYTES_PER_UNIT: usize = 256;

#[derive(Debug)]
pub struct Pattern(dense::DFA<Vec<u32>>);

impl Pattern {
    /// The whole of it.
    pub fn matches(&self, value: &[u8]) -> bool {
        let input = Input::new(value).anchored(Anchored::Yes).earliest(true);
        self.0.try_search_fwd(&input).is_ok_and(|found| found.is_some())
    }
}

/// `T` is what its user keeps of a [`Pattern`].
#[derive(Clone, PartialEq)]
pub struct Compiled<T> {
    pub pattern: Result<T, String>,
    /// What it counts towards [`PATTERNS`], usable or not.
    pub weight: usize,
}

/// One owner's expressions, within one limit on the work of compiling them.
#[derive(Clone, PartialEq)]
pub struct Patterns<T = Arc<Pattern>> {
    all: HashMap<Box<str>, Compiled<T>>,
    weight: usize,
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self { all: HashMap::new(), weight: 0 }
    }
}

impl<T: Clone + From<Pattern>> Patterns<T> {
    /// One that any of `earlier` has is not compiled again.
    pub fn get<'a>(
        &mut self,
        text: &str,
        earlier: impl IntoIterator<Item = &'a Self>,
    ) -> Compiled<T>
    where
        T: 'a,
    {
        if let Some(known) = self.all.get(text) {
            return known.clone();
        }
        if self.weight >= PATTERNS {
            let why =
                format!("the regular expressions before {text:?} count as {PATTERNS} or more");
            // Untried, so it may be the heaviest.
            return Compiled { pattern: Err(why), weight: PATTERN_WEIGHT };
        }
        let known = earlier.into_iter().find_map(|earlier| earlier.all.get(text).cloned());
        let compiled = known.unwrap_or_else(|| compile(text));
        self.weight += compiled.weight;
        self.all.insert(text.into(), compiled.clone());
        compiled
    }
}

fn compile<T: From<Pattern>>(text: &str) -> Compiled<T> {
    let least = text.len().div_ceil(BYTES_PER_UNIT);
    let nfa = match nfa(text) {
        Ok(nfa) => nfa,
        Err(why) => return Compiled { pattern: Err(why), weight: least },
    };
    let most = PATTERN_BYTES.min(PATTERN_WEIGHT * UNIT_OF_WEIGHT / nfa.memory_usage());
    let config = dense::Config::new()
        .start_kind(StartKind::Anchored)
        .dfa_size_limit(Some(most))
        .determinize_size_limit(Some(WORK_BYTES));
    let dfa = dense::Builder::new().configure(config).build_from_nfa(&nfa);
    let bytes = dfa.as_ref().map_or(most, |dfa| dfa.memory_usage().min(most));
    Compiled {
        pattern: dfa
            .map(|dfa| Pattern(dfa).into())
            .map_err(|_| unusable(text, "its DFA is past the size limit")),
        weight: (nfa.memory_usage() * bytes).div_ceil(UNIT_OF_WEIGHT).max(least),
    }
}

fn nfa(text: &str) -> Result<NFA, String> {
    let unusable = |error: &dyn Error| {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        let cause = causes.last().unwrap_or(error).to_string();
        unusable(text, cause.lines().last().unwrap_or_default().trim_start_matches("error: "))
    };
    // Alone first, or `a)|(b` would pass and match more than it says.
    let parsed = ast::parse::Parser::new().parse(text).map_err(|error| unusable(&error))?;
    ast::visit(&parsed, NoUnicode(text))?;
    let syntax = syntax::Config::new().unicode(false).utf8(false);
    let config = thompson::Config::new()
        .utf8(false)
        .which_captures(WhichCaptures::None)
        .nfa_size_limit(Some(PATTERN_BYTES));
    let built = NFA::compiler().syntax(syntax).configure(config).build(&format!("(?:{text})\\z"));
    built.map_err(|error| unusable(&error))
}

fn unusable(text: &str, why: &str) -> String {
    format!("{text:?} is not a usable regular expression: {why}")
}

/// Unicode's classes are slow to build before any limit applies, and not every build has them.
struct NoUnicode<'a>(&'a str);

impl ast::Visitor for NoUnicode<'_> {
    type Output = ();
    type Err = String;

    fn visit_pre(&mut self, part: &Ast) -> Result<(), String> {
        let flags = match part {
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        match flags.and_then(|flags| flags.flag_state(Flag::Unicode)) {
            Some(true) => Err(unusable(self.0, "it matches bytes, and takes no flag u")),
            _ => Ok(()),
        }
    }

    fn finish(self) -> Result<(), String> {
        Ok(())
    }
}
