//! Emits type-level predicates, and the checks that fail to compile unless a predicate holds.

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::Expr;
use syn::spanned::Spanned;

use crate::syntax::expressions::{is_static_path, ungroup_expr};

/// Imports the specialization traits for `code`, which must contain none of the user's code.
pub(super) fn with_probe_traits(code: TokenStream) -> TokenStream {
    emit!({ use __private::probe_traits::*; #code })
}

/// Emits the predicate that `value` has the type that `type_probe` represents.
pub(super) fn expand_type_equality(value: impl ToTokens, type_probe: impl ToTokens) -> TokenStream {
    let compare =
        with_probe_traits(emit!((&&#type_probe.pair_with(__actual)).stampede_probe_type_eq()));
    emit!({ let __actual = __private::TypeProbe::from_value(&#value); #compare })
}

/// Borrows a `Cache` or an `Origin`. A `const` would be a new value at each use, so it fails to compile.
pub(super) fn expand_shared_borrow(expr: &Expr) -> TokenStream {
    match ungroup_expr(expr) {
        Expr::Reference(reference) => expand_shared_borrow(&reference.expr),
        _ if is_static_path(expr) => {
            emit!(at expr.span() => { __private::assert_static(&(#expr)); &(#expr) })
        }
        _ => emit!(at expr.span() => &(#expr)),
    }
}

/// Rebinds `variable` through one of the runtime's `diagnostics`. Unless `predicate` holds, the compiler
/// reports that diagnostic on `error_target`, and names the type that `subject` represents.
pub(super) fn expand_check(
    diagnostic: &str,
    error_target: impl ToTokens,
    predicate: TokenStream,
    subject: impl ToTokens,
    variable: impl ToTokens,
) -> TokenStream {
    let diagnostic = Ident::new(diagnostic, Span::mixed_site());
    // The compiler reports a failure on the call and on the predicate, and merges the two only if their
    // spans are equal. So each extends from the target's first token to its last.
    let start = error_target.span();
    let end = error_target.to_token_stream().into_iter().last().map_or(start, |token| token.span());
    let (alias, borrow) = (emit!(at start => __StampedeCheck), emit!(at start => &));
    let call = emit!(at end => #alias::check(#subject, #borrow __predicate, #variable));
    emit! {
        let #variable = {
            use __private::#diagnostic as #alias;
            let __predicate = #predicate;
            #call.into_inner()
        };
    }
}
