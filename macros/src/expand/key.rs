//! Emits the borrowed key, with which a lookup hashes and compares the arguments without copying them.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::Expr;

use super::create_indexed_ident;
use super::probe::{expand_check, with_probe_traits};
use crate::analyze::Plan;
use crate::parse::function::Binding;
use crate::parse::options::get_value;
use crate::syntax::expressions::ungroup_expr;

/// The length of the longest tuple for which the standard library implements `Hash`.
const MAX_TUPLE_LENGTH: usize = 12;

/// Binds `__key` to a tuple of the borrowed parts.
pub(super) fn expand_key(plan: &Plan<'_>) -> TokenStream {
    let expand_element = |(index, expr)| expand_key_part(index, expr, &emit!(), "KeyExpression");
    let expand_argument = |(index, binding): (_, &&Binding)| {
        let diagnostic = if binding.is_self() { "KeyReceiver" } else { "KeyArgument" };
        expand_key_part(index, &binding.name, &binding.cfg, diagnostic)
    };
    let key = get_value(&plan.options.key).map(ungroup_expr);
    let (statements, mut parts): (TokenStream, Vec<_>) = match key {
        Some(Expr::Tuple(tuple)) if tuple.elems.len() != 1 => {
            tuple.elems.iter().enumerate().map(expand_element).unzip()
        }
        Some(expr) => [expand_element((0, expr))].into_iter().unzip(),
        None => plan.key.bindings.iter().enumerate().map(expand_argument).unzip(),
    };
    while parts.len() > MAX_TUPLE_LENGTH {
        parts = parts.chunks(MAX_TUPLE_LENGTH).map(|chunk| emit!((#(#chunk,)*))).collect();
    }
    emit!(#statements let __key = (#(#parts,)*);)
}

/// Returns the statements that bind one borrowed part, and the variable that they bind. `diagnostic`
/// reports a type that cannot be part of a key.
fn expand_key_part(
    index: usize,
    value: &impl ToTokens,
    cfg: &TokenStream,
    diagnostic: &str,
) -> (TokenStream, TokenStream) {
    let part = create_indexed_ident("part", index);
    let borrow_part =
        with_probe_traits(emit!((&&&__private::KeyPart(#part)).stampede_probe_key_part()));
    let is_key =
        with_probe_traits(emit!((&&__private::TypeProbe::from_value(&#part)).stampede_probe_key()));
    let check = expand_check(diagnostic, value, is_key, emit!(__subject), &part);
    let statements = emit! {
        #cfg let #part = &(#value);
        #cfg let (#part, __subject) = #borrow_part;
        #cfg #check
    };
    (statements, emit!(#cfg #part))
}
