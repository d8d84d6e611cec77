//! A site's regular expressions. Compiling is slow, so each version takes over the last one's.

use std::sync::Arc;

use foldhash::HashMap;
use tenbin_site::{Pattern, pattern};

type Compiled = Result<Arc<Pattern>, String>;

#[derive(Default)]
pub(crate) struct Patterns(HashMap<Box<str>, Compiled>);

impl Patterns {
    pub(crate) fn get(&mut self, text: &str, earlier: Option<&Self>) -> Compiled {
        let known = || earlier?.0.get(text).cloned();
        let compile = || known().unwrap_or_else(|| pattern(text).map(Arc::new));
        self.0.entry(text.into()).or_insert_with(compile).clone()
    }
}
