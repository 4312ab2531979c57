//! Borrowed key parts, which let a lookup hash and compare the arguments without copying them.

use std::borrow::{Borrow, Cow};
use std::hash::{Hash, Hasher};

use super::specialization::{False, True, TypeProbe, specialize};
use crate::types::{Key, KeyRef};

/// An argument or an element of the `key` expression; the receiver of [`KeyPartProbe`].
pub struct KeyPart<'a, V: ?Sized>(pub &'a V);

/// Selects the borrowed form of a key part, removing outer references.
pub trait KeyPartProbe {
    /// The borrowed part, and the probe of the type that a compile error names.
    type Output;

    /// Returns the borrowed part without copying it.
    fn stampede_probe_key_part(&self) -> Self::Output;
}

macro_rules! impl_key_parts {
    ($([$($parameters:tt)*] $self_type:ty => $part_type:ident, |$part:ident| $dereference:expr;)*) => {$(
        impl<'a, $($parameters)*> KeyPartProbe for $self_type {
            type Output = ($part_type<'a, X>, TypeProbe<X>);

            #[inline]
            fn stampede_probe_key_part(&self) -> Self::Output {
                let $part = self.0;
                ($part_type($dereference), TypeProbe::NEW)
            }
        }
    )*};
}

impl_key_parts! {
    [X: ?Sized] &&KeyPart<'a, &&X> => RefPart, |part| **part;
    [X: ?Sized] &&KeyPart<'a, &Option<&X>> => OptionPart, |part| **part;
    [X: ?Sized] &&KeyPart<'a, &[&X]> => SlicePart, |part| part;
    [X: ?Sized] &&KeyPart<'a, &Vec<&X>> => SlicePart, |part| part;
    [X: ?Sized, const N: usize] &&KeyPart<'a, &[&X; N]> => SlicePart, |part| *part;
    [X: ?Sized + ToOwned] &&KeyPart<'a, &Cow<'_, X>> => RefPart, |part| &***part;
    [X: ?Sized] &KeyPart<'a, &X> => RefPart, |part| *part;
    [X: ?Sized] &KeyPart<'a, &mut X> => RefPart, |part| &**part;
    [X: ?Sized] &KeyPart<'a, Option<&X>> => OptionPart, |part| *part;
    [X: ?Sized] &KeyPart<'a, Option<&mut X>> => OptionPart, |part| part.as_deref();
    [X: ?Sized] &KeyPart<'a, Vec<&X>> => SlicePart, |part| part;
    [X: ?Sized, const N: usize] &KeyPart<'a, [&X; N]> => SlicePart, |part| part;
    [X: ?Sized + ToOwned] &KeyPart<'a, Cow<'_, X>> => RefPart, |part| &**part;
    [X: ?Sized] KeyPart<'a, X> => RefPart, |part| part;
}

/// A part whose owned form is `X::Owned`.
pub struct RefPart<'a, X: ?Sized>(&'a X);

/// A part whose owned form is `Option<X::Owned>`.
pub struct OptionPart<'a, X: ?Sized>(Option<&'a X>);

/// A part whose owned form is `Vec<X::Owned>`.
pub struct SlicePart<'a, X: ?Sized>(&'a [&'a X]);

specialize! {
    /// Tests whether a borrowed part implements `KeyRef`.
    KeyProbe::stampede_probe_key;
    [V: KeyRef] &TypeProbe<V> => True = True;
    [V] TypeProbe<V> => False = False;
}

/// A type whose owned form can be part of a key. `Borrow` guarantees that both forms have the same hash.
pub trait Keyable: Hash + Eq + ToOwned<Owned: Key> {}

impl<X: Hash + Eq + ToOwned<Owned: Key> + ?Sized> Keyable for X {}

impl<X: Keyable + ?Sized> KeyRef for RefPart<'_, X> {
    type Key = X::Owned;

    #[inline]
    fn hash_key<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }

    #[inline]
    fn equals_key(&self, key: &X::Owned) -> bool {
        self.0 == key.borrow()
    }

    fn to_key(&self) -> X::Owned {
        self.0.to_owned()
    }
}

impl<X: Keyable + ?Sized> KeyRef for OptionPart<'_, X> {
    type Key = Option<X::Owned>;

    #[inline]
    fn hash_key<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }

    #[inline]
    fn equals_key(&self, key: &Self::Key) -> bool {
        self.0 == key.as_ref().map(Borrow::borrow)
    }

    fn to_key(&self) -> Self::Key {
        self.0.map(X::to_owned)
    }
}

impl<X: Keyable + ?Sized> KeyRef for SlicePart<'_, X> {
    type Key = Vec<X::Owned>;

    /// A slice of integers is hashed as one run of bytes, unlike a slice of references to them. Such
    /// elements need no drop, so hashing the owned form costs one allocation.
    fn hash_key<H: Hasher>(&self, hasher: &mut H) {
        if std::mem::needs_drop::<X::Owned>() {
            self.0.hash(hasher);
        } else {
            self.to_key().hash(hasher);
        }
    }

    fn equals_key(&self, key: &Self::Key) -> bool {
        self.0.iter().copied().eq(key.iter().map(Borrow::borrow))
    }

    fn to_key(&self) -> Self::Key {
        self.0.iter().copied().map(X::to_owned).collect()
    }
}
