//! Determines whether each argument can be captured by a spawned task, and captures it.

use std::borrow::{Borrow, Cow};

use super::specialization::{False, True, TypeProbe, specialize};

/// The capture mode of an argument that is moved into the task.
pub struct Moved;

/// The capture mode of a `&T`, `Option<&T>` or `Cow<T>`: the referent is cloned.
pub struct Cloned;

// Each of the next three probes returns the capture mode, and whether a task can own the capture.

specialize! {
    /// Probes a type that is written without a reference or lifetime.
    MoveProbe::stampede_probe_move;
    [V: Send] &TypeProbe<V> => (Moved, True) = (Moved, True);
    [V] TypeProbe<V> => (Moved, False) = (Moved, False);
}

specialize! {
    /// Probes a binding of a parameter whose type is written as `&T` or `Option<&T>`.
    BorrowProbe::stampede_probe_borrow;
    [X: ToOwned<Owned: Send> + Sync + ?Sized] &&&TypeProbe<&X> => (Cloned, True) = (Cloned, True);
    [X: ToOwned<Owned: Send> + Sync + ?Sized] &&&TypeProbe<Option<&X>> => (Cloned, True) = (Cloned, True);
    [X: ?Sized] &&TypeProbe<&X> => (Cloned, False) = (Cloned, False);
    [X: ?Sized] &&TypeProbe<Option<&X>> => (Cloned, False) = (Cloned, False);
    [V: Send] &TypeProbe<V> => (Moved, True) = (Moved, True);
    [V] TypeProbe<V> => (Moved, False) = (Moved, False);
}

specialize! {
    /// Probes a type written as `Cow<'_, T>`, which may be another type with the same name.
    CowProbe::stampede_probe_cow;
    [X: ToOwned<Owned: Send> + Sync + ?Sized] &TypeProbe<Cow<'_, X>> => (Cloned, True) = (Cloned, True);
    [V] TypeProbe<V> => (Cloned, False) = (Cloned, False);
}

specialize! {
    /// Tests whether `refresh_ahead` can retain the argument and clone it for each reload.
    CloneSyncProbe::stampede_probe_clone_sync;
    [V: Clone + Sync] &TypeProbe<V> => True = True;
    [V] TypeProbe<V> => False = False;
}

/// Converts an argument to the form that a spawned load owns.
pub trait Capture<V> {
    /// A type whose inherent method `get_argument` returns the argument as the body declares it.
    type Captured;

    /// Moves or clones the argument.
    fn capture_argument(argument: V) -> Self::Captured;
}

/// An argument that was moved.
#[derive(Clone)]
pub struct MovedArgument<V>(Option<V>);

/// A clone of the referent of a `&X`.
pub struct ClonedArgument<X: ToOwned + ?Sized>(X::Owned);

/// A clone of the referent of an `Option<&X>`.
pub struct ClonedOptionalArgument<X: ToOwned + ?Sized>(Option<ClonedArgument<X>>);

impl<V> Capture<V> for Moved {
    type Captured = MovedArgument<V>;

    fn capture_argument(argument: V) -> MovedArgument<V> {
        MovedArgument(Some(argument))
    }
}

impl<X: ToOwned + ?Sized> Capture<&X> for Cloned {
    type Captured = ClonedArgument<X>;

    fn capture_argument(argument: &X) -> ClonedArgument<X> {
        ClonedArgument(argument.to_owned())
    }
}

impl<X: ToOwned + ?Sized> Capture<Option<&X>> for Cloned {
    type Captured = ClonedOptionalArgument<X>;

    fn capture_argument(argument: Option<&X>) -> ClonedOptionalArgument<X> {
        ClonedOptionalArgument(argument.map(Cloned::capture_argument))
    }
}

impl<X: ToOwned + ?Sized + 'static> Capture<Cow<'_, X>> for Cloned {
    type Captured = MovedArgument<Cow<'static, X>>;

    fn capture_argument(argument: Cow<'_, X>) -> Self::Captured {
        Moved::capture_argument(Cow::Owned(argument.into_owned()))
    }
}

#[allow(missing_docs)]
impl<V> MovedArgument<V> {
    pub fn get_argument(&mut self) -> V {
        self.0.take().expect("the body takes each argument once")
    }
}

#[allow(missing_docs)]
impl<X: ToOwned + ?Sized> ClonedArgument<X> {
    pub fn get_argument(&self) -> &X {
        self.0.borrow()
    }
}

#[allow(missing_docs)]
impl<X: ToOwned + ?Sized> ClonedOptionalArgument<X> {
    pub fn get_argument(&self) -> Option<&X> {
        self.0.as_ref().map(ClonedArgument::get_argument)
    }
}

impl<X: ToOwned + ?Sized> Clone for ClonedArgument<X> {
    fn clone(&self) -> Self {
        Cloned::capture_argument(self.get_argument())
    }
}

impl<X: ToOwned + ?Sized> Clone for ClonedOptionalArgument<X> {
    fn clone(&self) -> Self {
        ClonedOptionalArgument(self.0.clone())
    }
}
