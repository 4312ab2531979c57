//! Derives what the syntax alone determines: the parts of the key, and whether the function must be
//! inline. Whatever depends on types is left to the probes in the expansion. Analysis never fails.

pub(crate) mod batch;
pub(crate) mod capture;
pub(crate) mod generics;
pub(crate) mod key;

use syn::Expr;

use crate::parse::function::Function;
use crate::parse::options::Options;
use crate::syntax::tokens::contains_token;
use crate::syntax::types::{get_type_arguments, has_non_static_lifetime};
use batch::KeysArgument;
use capture::{Capture, InlineReason};
use key::KeyAnalysis;

/// The input of validation and expansion.
pub(crate) struct Plan<'a> {
    pub(crate) options: &'a Options,
    pub(crate) function: &'a Function,
    pub(crate) key: KeyAnalysis<'a>,
    /// How a spawned load would capture each argument, or why the function is inline whatever its types.
    pub(crate) captures: Result<Vec<Capture<'a>>, InlineReason>,
    /// Whether the error type may have a lifetime other than `'static`.
    pub(crate) may_error_borrow: bool,
    /// The `keys` of `batch`, which is not among `captures`.
    pub(crate) keys_argument: Option<KeysArgument<'a>>,
}

pub(crate) fn create_plan<'a>(options: &'a Options, function: &'a Function) -> Plan<'a> {
    let output = &function.body.output;
    let error_type = get_type_arguments(output).get(1).copied();
    let may_error_borrow = has_non_static_lifetime(output)
        || generics::list_non_static_parameters(function)
            .any(|name| contains_token(&error_type, &name));
    let key = key::analyze_key(options, function);
    let captures = capture::analyze_captures(options, function, &key);
    let keys_argument = batch::analyze_keys(options, function);
    Plan { options, function, key, captures, may_error_borrow, keys_argument }
}

impl Plan<'_> {
    /// Returns the `key` expression, if the body starts by evaluating it again.
    pub(crate) fn get_key_to_verify(&self) -> Option<&Expr> {
        self.key.context_dependent_expr.filter(|_| self.captures.is_ok())
    }
}
