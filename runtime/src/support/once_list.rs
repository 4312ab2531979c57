//! An append-only linked list that can be a `static`.
//!
//! Each link is written once, by compare-and-swap, so no operation blocks and a reference to an
//! element is valid for as long as the list.

use std::iter::successors;

use once_cell::race::OnceBox;

pub(crate) struct OnceList<T> {
    head: OnceBox<Node<T>>,
}

struct Node<T> {
    element: T,
    next: OnceBox<Node<T>>,
}

impl<T> OnceList<T> {
    pub(crate) const fn new() -> Self {
        OnceList { head: OnceBox::new() }
    }

    /// Iterates in insertion order.
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        successors(self.head.get(), |node| node.next.get()).map(|node| &node.element)
    }

    /// Returns the first element that satisfies `is_match`, appending `create_element()` if none does.
    ///
    /// The created element must satisfy `is_match`. If another thread appends first, the created
    /// element is dropped and the search continues, so `create_element` may run more than once.
    pub(crate) fn find_or_push(
        &self,
        is_match: impl Fn(&T) -> bool,
        create_element: impl Fn() -> T,
    ) -> &T {
        let create_node = || Box::new(Node { element: create_element(), next: OnceBox::new() });
        let mut node = self.head.get_or_init(create_node);
        while !is_match(&node.element) {
            node = node.next.get_or_init(create_node);
        }
        &node.element
    }
}

#[cfg(test)]
mod tests {
    use super::OnceList;

    #[test]
    fn find_or_push_appends_each_element_once_under_contention() {
        let list = OnceList::new();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for id in 0..100 {
                        assert_eq!(*list.find_or_push(|element| *element == id, || id), id);
                    }
                });
            }
        });
        assert!(list.iter().copied().eq(0..100));
    }
}
