//! Lists whose links are kept in their members, so that they need no memory of their own.

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(super) struct Links {
    previous: u32,
    next: u32,
}

impl Links {
    pub(super) const NONE: Self = Self { previous: NONE, next: NONE };

    #[inline(always)]
    pub(super) fn next(self) -> Option<u32> {
        (self.next != NONE).then_some(self.next)
    }

    /// Of no use for a list's first member.
    #[inline(always)]
    pub(super) fn previous(self) -> u32 {
        self.previous
    }
}

/// Where the members of lists are, by number.
pub(super) trait Nodes {
    fn links(&mut self, node: u32) -> Option<&mut Links>;
}

/// The first member's `previous` is left stale, so that removing a first member touches no other.
#[derive(Clone, Copy)]
pub(super) struct List {
    first: u32,
    last: u32,
}

impl List {
    pub(super) const EMPTY: Self = Self { first: NONE, last: NONE };

    #[inline(always)]
    pub(super) fn first(self) -> Option<u32> {
        (self.first != NONE).then_some(self.first)
    }

    #[inline(always)]
    pub(super) fn last(self) -> Option<u32> {
        self.first().map(|_| self.last)
    }

    #[inline(always)]
    pub(super) fn push_back(&mut self, node: u32, nodes: &mut impl Nodes) -> Option<()> {
        *nodes.links(node)? = self.links_of_next();
        self.append(node, nodes)
    }

    #[inline(always)]
    pub(super) fn links_of_next(self) -> Links {
        Links { previous: self.last, next: NONE }
    }

    /// For a node that has been given [its links](Self::links_of_next).
    #[inline(always)]
    pub(super) fn append(&mut self, node: u32, nodes: &mut impl Nodes) -> Option<()> {
        let previous = std::mem::replace(&mut self.last, node);
        if self.first == NONE {
            self.first = node;
            return Some(());
        }
        nodes.links(previous).map(|links| links.next = node)
    }

    /// `links` are the first member's.
    #[inline(always)]
    pub(super) fn remove_first(&mut self, links: Links) {
        self.first = links.next;
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, node: u32, nodes: &mut impl Nodes) -> Option<()> {
        let links @ Links { previous, next } = *nodes.links(node)?;
        if self.first == node {
            self.remove_first(links);
            return Some(());
        }
        nodes.links(previous)?.next = next;
        *if next == NONE { &mut self.last } else { &mut nodes.links(next)?.previous } = previous;
        Some(())
    }
}
