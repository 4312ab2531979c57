//! Determines the form of a batch function's `keys` argument from its type as written.

use syn::{GenericArgument, PathArguments, Type, parse_quote};

use crate::parse::function::{Binding, Function};
use crate::parse::options::{Options, get_value};
use crate::syntax::types::{has_non_static_lifetime, ungroup_type};

pub(crate) struct KeysArgument<'a> {
    pub(crate) binding: &'a Binding,
    /// Set if the elements are references: `str` for `&[&str]`.
    pub(crate) element_referent: Option<Type>,
    /// The type into which a chunk's keys are collected. A borrowed element type is inferred.
    pub(crate) collection_type: Type,
}

/// Whether `binding` is the `keys` of `batch`.
pub(crate) fn is_keys_argument(options: &Options, binding: &Binding) -> bool {
    get_value(&options.batch).is_some_and(|batch| batch.keys == binding.name)
}

/// Returns `None` unless the function has `batch`, and its `keys` has a supported form.
pub(super) fn analyze_keys<'a>(
    options: &Options,
    function: &'a Function,
) -> Option<KeysArgument<'a>> {
    let binding = function.bindings.iter().find(|binding| is_keys_argument(options, binding))?;
    if !binding.is_whole_parameter || binding.is_by_reference || binding.is_self() {
        return None;
    }
    let collection = match ungroup_type(&binding.parameter_type) {
        Type::Reference(reference) if reference.mutability.is_none() => &*reference.elem,
        other => other,
    };
    let mut path = match ungroup_type(collection) {
        Type::Slice(syn::TypeSlice { elem, .. }) => parse_quote!(::std::vec::Vec<#elem>),
        Type::Path(path) => path.clone(),
        _ => return None,
    };
    let mut element_referent = None;
    if let PathArguments::AngleBracketed(list) = &mut path.path.segments.last_mut()?.arguments
        && let Some(GenericArgument::Type(element)) = list.args.first_mut()
        && let Type::Reference(reference) = ungroup_type(element)
        && has_non_static_lifetime(element)
        && !has_non_static_lifetime(&reference.elem)
    {
        element_referent = Some((*reference.elem).clone());
        *element = parse_quote!(_);
    }
    let collection_type = Type::Path(path);
    (!has_non_static_lifetime(&collection_type)).then_some(KeysArgument {
        binding,
        element_referent,
        collection_type,
    })
}
