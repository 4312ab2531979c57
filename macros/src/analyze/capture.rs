//! Determines from the syntax whether loads can be spawned, and how a task captures each argument.
//!
//! Trait resolution cannot test whether a type is `'static` or a body is `Send`. So any syntax that
//! suggests otherwise makes the function inline.

use quote::quote;
use syn::{Type, TypeReference};

use super::batch::is_keys_argument;
use super::generics::{collect_trait_bounds, is_static_bound, list_non_static_parameters};
use super::key::KeyAnalysis;
use crate::parse::body::FutureKind;
use crate::parse::function::{Binding, Function};
use crate::parse::options::{Options, get_value};
use crate::syntax::rewrite::prevents_self_rename;
use crate::syntax::tokens::{contains_lifetime, contains_token, is_recursive};
use crate::syntax::types::{
    get_type_arguments, has_non_static_lifetime, has_type_name, strip_option, ungroup_type,
};

pub(crate) struct Capture<'a> {
    pub(crate) binding: &'a Binding,
    pub(crate) mode: CaptureMode,
}

/// How a task captures an argument, provided that its type has the required traits.
#[derive(Clone, Copy)]
pub(crate) enum CaptureMode {
    Move,
    /// The referent is cloned, and the body borrows the clone.
    CloneReferent,
    /// A `Cow` is converted to `Cow::Owned`.
    IntoOwned,
}

/// Why a function is inline, and the change that would allow spawned loads.
pub(crate) struct InlineReason {
    pub(crate) cause: String,
    pub(crate) fix: &'static str,
}

fn require_inline<T>(cause: &str, fix: &'static str) -> Result<T, InlineReason> {
    Err(InlineReason { cause: cause.to_owned(), fix })
}

pub(super) fn analyze_captures<'a>(
    options: &Options,
    function: &'a Function,
    key: &KeyAnalysis<'_>,
) -> Result<Vec<Capture<'a>>, InlineReason> {
    if function.is_synchronous() {
        return require_inline("this function is synchronous", "write `async fn`");
    }
    if get_value(&options.inline) == Some(&true) {
        return require_inline("`inline` runs each load in its caller", "remove `inline`");
    }
    check_body_is_spawnable(function, key)?;
    if has_non_static_lifetime(&function.body.output) {
        return require_inline("the return type is not `'static`", "return an owned type");
    }
    if let Some(name) = list_non_static_parameters(function).next() {
        let cause = format!("`{name}` may not be `'static`");
        return require_inline(&cause, "add the bounds `Send + Sync + 'static`");
    }
    let analyze_capture = |binding: &'a Binding| match get_capture_mode(binding) {
        Some(mode) => Ok(Capture { binding, mode }),
        None => require_inline(
            &format!("a task cannot own the argument `{}`", binding.get_display_name()),
            "pass an owned value, or a `&T` where `T: Clone`",
        ),
    };
    let bindings = function.bindings.iter().filter(|binding| !is_keys_argument(options, binding));
    bindings.map(analyze_capture).collect()
}

fn check_body_is_spawnable(function: &Function, key: &KeyAnalysis<'_>) -> Result<(), InlineReason> {
    let (signature, body, key) =
        (&function.signature, &function.body.code, key.context_dependent_expr);
    // The task also runs the `key` expression.
    let code = &quote!(#key; #body);
    let is_method = signature.receiver().is_some();
    match get_send_declaration(function) {
        SendDeclaration::NotSend => {
            return require_inline("this function's future is not `Send`", "declare it `Send`");
        }
        SendDeclaration::Inferred if is_recursive(code, &signature.ident, is_method) => {
            return require_inline(
                "the compiler cannot infer that a recursive function's future is `Send`",
                "add `#[async_recursion]`",
            );
        }
        _ => {}
    }
    if is_method && prevents_self_rename(code) {
        return require_inline(
            "the body or `key` uses `self` in a format string or a nested method",
            "pass `self` to the format macro as an argument",
        );
    }
    // The body borrows a clone, which does not live as long as a lifetime of the signature.
    let bounds = collect_trait_bounds(function);
    let code_and_bounds = quote!(#code #bounds);
    for parameter in signature.generics.lifetimes() {
        let lifetime = &parameter.lifetime;
        if contains_lifetime(&code_and_bounds, &lifetime.ident.to_string()) {
            let cause = format!("the body, `key` or a bound names `{lifetime}`");
            return require_inline(&cause, "let the compiler infer that lifetime");
        }
    }
    Ok(())
}

/// What the type of the function's future declares, now or after `#[async_recursion]` has boxed it.
enum SendDeclaration {
    Send,
    NotSend,
    Inferred,
}

fn get_send_declaration(function: &Function) -> SendDeclaration {
    let mut attributes = function.attributes.iter();
    let boxing_attribute =
        attributes.find(|attribute| contains_token(attribute.path(), "async_recursion"));
    match (function.body.future_kind, boxing_attribute) {
        (FutureKind::Boxed { is_send: true }, _) => SendDeclaration::Send,
        (FutureKind::Boxed { is_send: false }, _) => SendDeclaration::NotSend,
        // That attribute accepts `Send` only as `?Send`.
        (_, Some(attribute)) if contains_token(attribute, "Send") => SendDeclaration::NotSend,
        (_, Some(_)) => SendDeclaration::Send,
        (_, None) => SendDeclaration::Inferred,
    }
}

fn get_capture_mode(binding: &Binding) -> Option<CaptureMode> {
    let ty = ungroup_type(&binding.parameter_type);
    if binding.is_by_reference {
        return (is_owned(ty) && binding.mutability.is_none())
            .then_some(CaptureMode::CloneReferent);
    }
    if is_owned(ty) {
        return Some(CaptureMode::Move);
    }
    if (binding.is_whole_parameter || binding.is_wildcard()) && has_type_name(ty, "Cow") {
        return get_type_arguments(ty).into_iter().all(is_owned).then_some(CaptureMode::IntoOwned);
    }
    match strip_option(ty) {
        Type::Reference(TypeReference { mutability: None, elem, .. }) if is_owned(elem) => {
            Some(CaptureMode::CloneReferent)
        }
        _ => None,
    }
}

fn is_owned(ty: &Type) -> bool {
    !has_non_static_lifetime(ty)
        && match ungroup_type(ty) {
            Type::ImplTrait(opaque) => opaque.bounds.iter().any(is_static_bound),
            other => !contains_token(other, "impl"),
        }
}
