//! The forms of a key that the methods of [`Cache`](crate::Cache) accept.

/// A way to write the key `K` in a call such as [`Cache::invalidate`](crate::Cache::invalidate).
///
/// It is implemented for `K` itself, for what `K` is borrowed as (`str`, `[T]`, `Path`), for a reference
/// or an optional reference to those, and for tuples of up to six of them. `Form` distinguishes these and
/// is always inferred.
///
/// ```
/// # use stampede_cached::Cache;
/// static BY_NAME: Cache<String, u32> = Cache::new();
/// static BY_PAGE: Cache<(String, u32), u32> = Cache::new();
///
/// BY_NAME.invalidate("tea");
/// BY_PAGE.invalidate(&("tea", 1));
/// BY_PAGE.invalidate(&("tea".to_owned(), 1));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name a key of type `{K}`",
    note = "pass a reference to the key, or to a borrowed form of it such as `\"a\"` or `&(\"a\", 1)`"
)]
pub trait ToKey<K, Form> {
    /// The owned key.
    fn to_key(&self) -> K;
}

mod marker {
    pub struct Owned;
    pub struct Borrowed<Form>(Form);
    pub struct Reference;
    pub struct Optional;
    pub struct Tuple<Prefix, First, Rest>(Prefix, First, Rest);

    /// A key, or a part of one, that contains a reference.
    pub trait BorrowedKeyPart<K, Form> {
        fn to_owned_part(&self) -> K;
    }
}

use marker::BorrowedKeyPart;

impl<X: ToOwned + ?Sized> BorrowedKeyPart<X::Owned, marker::Reference> for &X {
    fn to_owned_part(&self) -> X::Owned {
        X::to_owned(self)
    }
}

impl<X: ToOwned + ?Sized> BorrowedKeyPart<Option<X::Owned>, marker::Optional> for Option<&X> {
    fn to_owned_part(&self) -> Option<X::Owned> {
        self.map(X::to_owned)
    }
}

impl<K, X: ToOwned<Owned = K> + ?Sized> ToKey<K, marker::Owned> for X {
    fn to_key(&self) -> K {
        self.to_owned()
    }
}

impl<K, Form, X: BorrowedKeyPart<K, Form>> ToKey<K, marker::Borrowed<Form>> for X {
    fn to_key(&self) -> K {
        self.to_owned_part()
    }
}

/// One impl for each position that the first borrowed part can have. A tuple with no borrowed part then
/// matches only `Owned`, so that inference always has a single solution.
macro_rules! borrowed_tuples {
    ([$($owned:ident $o:tt)*]) => {};
    (
        [$($owned:ident $o:tt)*]
        ($first:ident $first_key:ident $first_form:ident $f:tt)
        $(($rest:ident $key:ident $form:ident $r:tt))*
    ) => {
        impl<$($owned: Clone,)* $first, $first_key, $first_form, $($rest, $key, $form,)*>
            ToKey<
                ($($owned,)* $first_key, $($key,)*),
                marker::Tuple<($($owned,)*), $first_form, ($($form,)*)>,
            > for ($($owned,)* $first, $($rest,)*)
        where
            $first: BorrowedKeyPart<$first_key, $first_form>,
            $($rest: ToKey<$key, $form>,)*
        {
            fn to_key(&self) -> ($($owned,)* $first_key, $($key,)*) {
                ($(self.$o.clone(),)* self.$f.to_owned_part(), $(self.$r.to_key(),)*)
            }
        }

        borrowed_tuples!([$($owned $o)* $first $f] $(($rest $key $form $r))*);
    };
}

borrowed_tuples!([](A KA FA 0)(B KB FB 1));
borrowed_tuples!([](A KA FA 0)(B KB FB 1)(C KC FC 2));
borrowed_tuples!([](A KA FA 0)(B KB FB 1)(C KC FC 2)(D KD FD 3));
borrowed_tuples!([](A KA FA 0)(B KB FB 1)(C KC FC 2)(D KD FD 3)(E KE FE 4));
borrowed_tuples!([](A KA FA 0)(B KB FB 1)(C KC FC 2)(D KD FD 3)(E KE FE 4)(F KF FF 5));
