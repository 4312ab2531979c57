//! Gives a name to each `_` parameter that owns its argument.
//!
//! An async function drops such an argument after its body, so it can be a guard or a permit. A load
//! that outlives its caller must own the argument too, and can only capture one that has a name.

use proc_macro2::{Ident, Span};
use syn::spanned::Spanned;
use syn::{Pat, PatType, Type, parse_quote_spanned};

use crate::syntax::patterns::visit_bindings;
use crate::syntax::tokens::contains_token;
use crate::syntax::types::{strip_option, ungroup_type};

const NAME_PREFIX: &str = "__stampede_wildcard";

pub(super) fn is_wildcard_name(name: &Ident) -> bool {
    name.to_string().starts_with(NAME_PREFIX)
}

/// `index` is the position of `parameter` in the signature.
pub(super) fn bind_wildcards(parameter: &mut PatType, index: usize) {
    bind_pattern(&mut parameter.pat, &parameter.ty, &format!("{NAME_PREFIX}{index}"));
}

/// Descends only into tuples, because a field cannot be moved out of a struct that implements `Drop`.
fn bind_pattern(pattern: &mut Pat, ty: &Type, name: &str) {
    if let Type::Reference(_) = strip_option(ungroup_type(ty)) {
        return;
    }
    // A macro may expand to a binding.
    let mut has_binding = contains_token(pattern, "!");
    visit_bindings(pattern, &mut |_| has_binding = true);
    if !has_binding {
        let span = Span::mixed_site().located_at(pattern.span());
        let name = Ident::new(name, span);
        // The parentheses stop `#[instrument]` from recording the argument, which need not be `Debug`.
        *pattern = parse_quote_spanned!(span=> (#name));
    } else if let (Pat::Tuple(patterns), Type::Tuple(types)) = (pattern, ungroup_type(ty))
        && !patterns.elems.iter().any(|element| matches!(element, Pat::Rest(_)))
    {
        for (index, (pattern, ty)) in patterns.elems.iter_mut().zip(&types.elems).enumerate() {
            bind_pattern(pattern, ty, &format!("{name}_{index}"));
        }
    }
}
