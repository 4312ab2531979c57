//! Queries on a function's own type and const parameters. The macro cannot see those of an enclosing
//! `impl` or trait.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Generics, TypeParam, TypeParamBound, WherePredicate};

use super::key::KeyAnalysis;
use crate::parse::function::{Binding, Function};
use crate::parse::options::Options;
use crate::syntax::tokens::{any_token, contains_token, is_token};

pub(crate) fn is_generic(function: &Function) -> bool {
    list_parameter_names(&function.signature.generics).next().is_some()
        || contains_token(&function.signature.inputs, "impl")
}

/// Whether the function is known to be in an `impl` or trait, because it has a receiver or names `Self`.
pub(crate) fn has_self_type(options: &Options, function: &Function) -> bool {
    // `Self` may belong to an item that is declared inside the code.
    let names_outer_self = |code: &TokenStream| {
        let item_keywords = ["impl", "trait", "struct", "enum", "union"];
        contains_token(code, "Self")
            && !item_keywords.iter().any(|keyword| contains_token(code, keyword))
    };
    function.signature.receiver().is_some()
        || contains_token(&function.signature, "Self")
        || names_outer_self(&function.body.code)
        || options
            .list_expressions()
            .iter()
            .any(|option| names_outer_self(&option.expr.to_token_stream()))
}

/// Returns the names of the type parameters that have no `'static` bound.
pub(super) fn list_non_static_parameters(function: &Function) -> impl Iterator<Item = String> {
    let generics = &function.signature.generics;
    generics
        .type_params()
        .filter(|parameter| !list_bounds(generics, parameter).any(is_static_bound))
        .map(|parameter| parameter.ident.to_string())
}

/// Returns the trait bounds of all the type parameters.
pub(super) fn collect_trait_bounds(function: &Function) -> TokenStream {
    let generics = &function.signature.generics;
    generics
        .type_params()
        .flat_map(|parameter| list_bounds(generics, parameter))
        .filter(|bound| matches!(bound, TypeParamBound::Trait(_)))
        .map(ToTokens::to_token_stream)
        .collect()
}

/// Returns a parameter on which the result may depend: one that is not confined to skipped arguments.
pub(crate) fn find_result_type_parameter(
    function: &Function,
    key: &KeyAnalysis<'_>,
) -> Option<String> {
    let generics = &function.signature.generics;
    let key_types = key.bindings.iter().map(|binding| &binding.parameter_type);
    let output = &function.body.output;
    let key_and_output_types = quote!(#(#key_types)* #output);
    if contains_token(&key_and_output_types, "impl") {
        return Some("impl Trait".to_owned());
    }
    let is_confined = |name: &str| {
        let is_skipped_use = |binding: &Binding| {
            !binding.is_wildcard()
                && !key.depends_on(binding)
                && contains_token(&binding.parameter_type, name)
        };
        function.bindings.iter().any(is_skipped_use) || is_determined_by_bound(generics, name)
    };
    list_parameter_names(generics)
        .find(|name| contains_token(&key_and_output_types, name) || !is_confined(name))
}

/// Whether a bound determines the parameter `name`, as `F: Fn() -> Fut` determines `Fut` and
/// `A: Acquire<Database = Db>` determines `Db`.
fn is_determined_by_bound(generics: &Generics, name: &str) -> bool {
    let Generics { params, where_clause, .. } = generics;
    any_token(&quote!(#params #where_clause), &|before, token, _| {
        let follows_arrow = is_token(before.iter().rev().nth(1), "-");
        is_token(Some(token), name) && (is_token(before.last(), "=") || follows_arrow)
    })
}

fn list_parameter_names(generics: &Generics) -> impl Iterator<Item = String> {
    let type_names = generics.type_params().map(|parameter| parameter.ident.to_string());
    type_names.chain(generics.const_params().map(|parameter| parameter.ident.to_string()))
}

/// Returns the bounds of `parameter`, from its declaration and from the `where` clause.
fn list_bounds<'a>(
    generics: &'a Generics,
    parameter: &'a TypeParam,
) -> impl Iterator<Item = &'a TypeParamBound> {
    let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let where_bounds = predicates.filter_map(|predicate| match predicate {
        WherePredicate::Type(predicate)
            if parameter.ident == predicate.bounded_ty.to_token_stream().to_string() =>
        {
            Some(&predicate.bounds)
        }
        _ => None,
    });
    where_bounds.flatten().chain(&parameter.bounds)
}

pub(super) fn is_static_bound(bound: &TypeParamBound) -> bool {
    matches!(bound, TypeParamBound::Lifetime(lifetime) if lifetime.ident == "static")
}
