//! Circular lists whose links are kept in their members, so that they need no memory of their own.

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(super) struct Links {
    previous: u32,
    next: u32,
}

impl Links {
    pub(super) const NONE: Self = Self { previous: NONE, next: NONE };

    #[inline(always)]
    pub(super) fn next(self) -> u32 {
        self.next
    }
}

/// Where the members of lists are, by number.
pub(super) trait Nodes {
    fn links(&mut self, node: u32) -> Option<&mut Links>;
}

#[derive(Clone, Copy)]
pub(super) struct List(u32);

impl List {
    pub(super) const EMPTY: Self = Self(NONE);

    #[inline(always)]
    pub(super) fn first(self) -> Option<u32> {
        (self.0 != NONE).then_some(self.0)
    }

    #[inline(always)]
    pub(super) fn push_back(&mut self, node: u32, nodes: &mut impl Nodes) -> Option<()> {
        let Some(first) = self.first() else {
            *nodes.links(node)? = Links { previous: node, next: node };
            self.0 = node;
            return Some(());
        };
        let last = std::mem::replace(&mut nodes.links(first)?.previous, node);
        nodes.links(last)?.next = node;
        *nodes.links(node)? = Links { previous: last, next: first };
        Some(())
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, node: u32, nodes: &mut impl Nodes) -> Option<()> {
        let Links { previous, next } = *nodes.links(node)?;
        nodes.links(previous)?.next = next;
        nodes.links(next)?.previous = previous;
        if self.0 == node {
            self.0 = if next == node { NONE } else { next };
        }
        Some(())
    }
}
