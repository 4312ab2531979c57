//! The values of options, and the time at which each is evaluated.

use std::time::Duration;

use proc_macro2::Ident;
use syn::{Error, Expr, Path, Result};

use super::duration::DurationOption;

pub(crate) struct ParsedOption<T> {
    /// The option's name as the user wrote it, whose span errors use.
    pub(crate) name: Ident,
    pub(crate) value: T,
}

/// Returns an error on the option's name, with the message "`name` `reason`".
pub(crate) fn reject_option<T>(name: &Ident, reason: &str) -> Result<T> {
    Err(Error::new(name.span(), format!("`{name}` {reason}")))
}

/// When the expansion evaluates an option.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Evaluation {
    /// Never: the option only affects the expansion.
    CompileTime,
    /// At a cache's first call. The result is assigned to the `Policy` field with the option's name.
    PerCache(Conversion),
    /// The option is a function that is created at a cache's first call and applied to each value.
    PerValue,
    /// The option is a function that captures nothing and is applied to each error.
    PerError,
    /// At each call, or at each miss, with that call's arguments.
    PerCall,
}

/// How a per-cache expression is converted to the type of its `Policy` field.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Conversion {
    Identity,
    WrapInSome,
    CloneOrigin,
    ToString,
}

pub(crate) enum Ttl {
    Fixed(DurationOption),
    PerValue(Box<Expr>),
}

pub(crate) enum NotFound {
    Variant(Path),
    Predicate(Box<Expr>),
}

pub(crate) enum ShareErrors {
    Enabled,
    Disabled,
    Closure(Box<Expr>),
}

pub(crate) struct RefreshAhead {
    pub(crate) idle: Option<DurationOption>,
}

pub(super) trait OptionValue {
    /// Returns the expressions that the expansion evaluates for this value.
    fn list_exprs(&self) -> Vec<Expr> {
        Vec::new()
    }

    /// Returns the evaluation time of this value, if it differs from the one in the option's row.
    fn override_evaluation(&self) -> Option<Evaluation> {
        None
    }
}

impl OptionValue for () {}

impl OptionValue for bool {}

impl OptionValue for Ident {}

impl OptionValue for Path {}

impl OptionValue for Expr {
    fn list_exprs(&self) -> Vec<Expr> {
        vec![self.clone()]
    }
}

impl OptionValue for ShareErrors {
    fn list_exprs(&self) -> Vec<Expr> {
        match self {
            ShareErrors::Enabled | ShareErrors::Disabled => Vec::new(),
            ShareErrors::Closure(closure) => closure.list_exprs(),
        }
    }
}

impl<T: OptionValue> OptionValue for Vec<T> {
    fn list_exprs(&self) -> Vec<Expr> {
        self.iter().flat_map(T::list_exprs).collect()
    }
}

impl OptionValue for DurationOption {
    fn list_exprs(&self) -> Vec<Expr> {
        vec![self.to_expr()]
    }
}

impl OptionValue for Ttl {
    fn list_exprs(&self) -> Vec<Expr> {
        match self {
            Ttl::Fixed(duration) => duration.list_exprs(),
            Ttl::PerValue(closure) => closure.list_exprs(),
        }
    }

    fn override_evaluation(&self) -> Option<Evaluation> {
        matches!(self, Ttl::PerValue(_)).then_some(Evaluation::PerValue)
    }
}

impl OptionValue for NotFound {
    fn list_exprs(&self) -> Vec<Expr> {
        match self {
            NotFound::Variant(_) => Vec::new(),
            NotFound::Predicate(predicate) => predicate.list_exprs(),
        }
    }
}

impl OptionValue for RefreshAhead {
    fn list_exprs(&self) -> Vec<Expr> {
        self.idle.as_ref().unwrap_or(&DurationOption::Literal(Duration::MAX)).list_exprs()
    }
}
