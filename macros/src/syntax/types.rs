//! Queries on types as they are written. They cannot see through an alias.

use proc_macro2::TokenTree;
use quote::ToTokens;
use syn::{GenericArgument, PathArguments, PathSegment, Type, TypeArray, TypeSlice};

use super::tokens::is_token;

/// Removes parentheses, and the invisible group that `macro_rules!` puts around a fragment.
pub(crate) fn ungroup_type(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungroup_type(&group.elem),
        Type::Paren(paren) => ungroup_type(&paren.elem),
        other => other,
    }
}

fn get_last_segment(ty: &Type) -> Option<&PathSegment> {
    let Type::Path(path) = ungroup_type(ty) else { return None };
    path.path.segments.last()
}

/// Whether `ty` is a path that ends in `name`.
pub(crate) fn has_type_name(ty: &Type, name: &str) -> bool {
    get_last_segment(ty).is_some_and(|segment| segment.ident == name)
}

/// Returns the type arguments of a path's last segment.
pub(crate) fn get_type_arguments(ty: &Type) -> Vec<&Type> {
    let Some(PathSegment { arguments: PathArguments::AngleBracketed(list), .. }) =
        get_last_segment(ty)
    else {
        return Vec::new();
    };
    let types = list.args.iter().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    });
    types.collect()
}

/// Whether `ty` contains a reference or lifetime that is not `'static`. The signature of an async
/// function cannot hide one. The parameters of `Fn(&T)` and `fn(&T)` borrow nothing.
pub(crate) fn has_non_static_lifetime(ty: &impl ToTokens) -> bool {
    let tokens: Vec<_> = ty.to_token_stream().into_iter().collect();
    tokens.iter().enumerate().any(|(index, token)| match token {
        TokenTree::Group(group) => {
            let previous = tokens[..index].last();
            !["fn", "Fn", "FnMut", "FnOnce"].iter().any(|name| is_token(previous, name))
                && has_non_static_lifetime(&group.stream())
        }
        _ if is_token(Some(token), "&") => !is_token(tokens.get(index + 1), "'"),
        _ => is_token(Some(token), "'") && !is_token(tokens.get(index + 1), "static"),
    })
}

/// Whether `ty` has a borrow that is nested too deeply for the runtime's borrowed key parts to convert.
/// Trait resolution cannot see lifetimes, and the compiler's own error about them names no fix.
pub(crate) fn has_nested_borrow(ty: &Type) -> bool {
    let has_borrow_in_element = |element: &Type| match ungroup_type(element) {
        Type::Reference(reference) => has_non_static_lifetime(&reference.elem),
        other => has_non_static_lifetime(other),
    };
    match ungroup_type(ty) {
        Type::Reference(reference) => has_nested_borrow(&reference.elem),
        Type::Slice(TypeSlice { elem, .. }) | Type::Array(TypeArray { elem, .. }) => {
            has_borrow_in_element(elem)
        }
        _ if ["Option", "Vec", "Cow"].iter().any(|name| has_type_name(ty, name)) => {
            get_type_arguments(ty).into_iter().any(has_borrow_in_element)
        }
        Type::Path(_) | Type::Tuple(_) => has_non_static_lifetime(ty),
        _ => false,
    }
}

/// Returns `T` for `Option<T>`, and any other type unchanged.
pub(crate) fn strip_option(ty: &Type) -> &Type {
    match get_type_arguments(ty)[..] {
        [inner] if has_type_name(ty, "Option") => ungroup_type(inner),
        _ => ty,
    }
}
