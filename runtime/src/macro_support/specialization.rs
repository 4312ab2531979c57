//! Autoref specialisation: compile-time predicates on types.
//!
//! The macro sees only syntax. To test a type, the expansion calls a trait method on
//! `&&&TypeProbe<T>`. Method resolution removes one reference at a time, so it selects the impl with
//! the most references whose bounds hold. Each trait has a fallback impl with no bounds. The result of
//! a predicate is a type, [`True`] or [`False`], on which later code can dispatch.

use std::marker::PhantomData;

/// Declares a specialisation trait with one method, and one impl for each line of the form
/// `[generics] SelfType => OutputType = output;`.
macro_rules! specialize {
    (
        $(#[$doc:meta])*
        $probe_trait:ident::$method:ident;
        $([$($generics:tt)*] $self_type:ty => $output_type:ty = $output:expr;)*
    ) => {
        $(#[$doc])*
        pub trait $probe_trait {
            /// The result of the probe, with each predicate as `True` or `False`.
            type Output;

            /// Runs the most specific impl that applies.
            fn $method(&self) -> Self::Output;
        }

        $(impl<$($generics)*> $probe_trait for $self_type {
            type Output = $output_type;

            #[inline]
            fn $method(&self) -> $output_type {
                $output
            }
        })*
    };
}

pub(super) use specialize;

/// A zero-sized value that represents the type `T`.
pub struct TypeProbe<T: ?Sized>(PhantomData<fn() -> T>);

impl<T: ?Sized> Copy for TypeProbe<T> {}

impl<T: ?Sized> Clone for TypeProbe<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> TypeProbe<T> {
    /// The probe of a named type.
    pub const NEW: Self = TypeProbe(PhantomData);
}

impl<T> TypeProbe<T> {
    /// Returns the probe of a value's type.
    pub fn from_value(_: &T) -> Self {
        Self::NEW
    }

    /// Returns the probe of `(T, U)`, where `U` is a predicate on `T` or another probe.
    pub fn pair_with<U>(self, _: U) -> TypeProbe<(T, U)> {
        TypeProbe::NEW
    }
}

specialize! {
    /// Tests whether two types are equal.
    TypeEqProbe::stampede_probe_type_eq;
    [T] &TypeProbe<(T, TypeProbe<T>)> => True = True;
    [T, U] TypeProbe<(T, U)> => False = False;
}

/// The result of a predicate that holds.
#[derive(Clone, Copy)]
pub struct True;

/// The result of a predicate that does not hold.
#[derive(Clone, Copy)]
pub struct False;

#[allow(missing_docs)]
impl True {
    pub fn and<B>(self, other: B) -> B {
        other
    }

    pub fn or<B>(self, _: B) -> True {
        True
    }
}

#[allow(missing_docs)]
impl False {
    pub fn and<B>(self, _: B) -> False {
        False
    }

    pub fn or<B>(self, other: B) -> B {
        other
    }
}

/// Converts [`True`] or [`False`] to a constant.
pub trait TypeBool {
    /// The equivalent `bool`.
    const VALUE: bool;
}

impl TypeBool for True {
    const VALUE: bool = true;
}

impl TypeBool for False {
    const VALUE: bool = false;
}
