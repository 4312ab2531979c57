//! Emits the call that passes the arguments and the body to the engine after a miss.

use proc_macro2::{Ident, Span, TokenStream};
use syn::spanned::Spanned;
use syn::{Lifetime, Type};

use super::key_check::expand_key_check;
use super::{create_hygienic_span, create_indexed_ident, wrap_in_body_braces};
use crate::analyze::Plan;
use crate::analyze::capture::Capture;
use crate::parse::body::FutureKind;
use crate::parse::function::{Binding, Function};
use crate::parse::options::get_value;
use crate::syntax::rewrite::rename_self;

pub(super) fn expand_load(plan: &Plan<'_>) -> TokenStream {
    let function = plan.function;
    if function.is_synchronous() {
        return expand_blocking_load(plan);
    }
    // Without explicit captures, the body's closure captures the arguments that it uses.
    let captures = plan.captures.as_deref().unwrap_or_default();
    let method = if plan.options.refresh_ahead.is_some() { "call_with_reloader" } else { "call" };
    // A body that is not `Send` is reported on the function's name.
    let span = function.signature.ident.span();
    let method = Ident::new(method, create_hygienic_span(span));

    let capture_arguments = expand_captures(captures);
    let type_hint = expand_return_type_hint(&function.body.output);
    let rebind_arguments = captures.iter().map(|capture| expand_rebinding(capture.binding));
    let check_key =
        expand_key_check(plan, &type_hint).map(|code| rename_captured_self(code, captures));
    let body = expand_body(function, captures);
    let (locate_previous, bind_previous) = expand_previous(plan).unzip();
    let pack_previous =
        bind_previous.as_ref().map(|_| emit!(let __captures = (__previous, __captures);));
    let unpack_previous =
        bind_previous.as_ref().map(|_| emit!(let (__previous, __captures) = __captures;));
    let future = wrap_in_body_braces(
        function,
        emit!(#type_hint #unpack_previous #(#rebind_arguments)* #check_key #bind_previous #body),
    );
    // In an inline function that returns an async block, this moves the arguments into that block.
    let wildcards = function.bindings.iter().filter(|binding| binding.is_wildcard());
    let retain_wildcards = wildcards.map(|Binding { name, cfg, .. }| emit!(#cfg let _ = &#name;));
    emit! {at span =>
        #(#retain_wildcards)*
        #locate_previous
        __mode.#method(
            __miss,
            __create_adapter,
            move || { #capture_arguments #pack_previous __captures },
            move |__captures| async move #future,
        ).await
    }
}

fn expand_blocking_load(plan: &Plan<'_>) -> TokenStream {
    let (function, output) = (plan.function, &plan.function.body.output);
    let (locate_previous, bind_previous) = expand_previous(plan).unzip();
    let body = expand_body(function, &[]);
    let body = wrap_in_body_braces(function, emit!(#bind_previous #body));
    emit!(#locate_previous __mode.call(__miss, __create_adapter, move || -> #output #body))
}

/// For `previous`, returns the statement that binds `__previous` in the caller, and the one that binds
/// the user's variable in the body.
fn expand_previous(plan: &Plan<'_>) -> Option<(TokenStream, TokenStream)> {
    let name = get_value(&plan.options.previous)?;
    Some((
        emit!(let __previous = __private::locate_previous_value(&__miss, __create_adapter);),
        emit!(let #name = __previous.get_value();),
    ))
}

/// Builds nested pairs, since a tuple pattern cannot have `#[cfg]` on its elements.
pub(super) fn expand_captures(captures: &[Capture<'_>]) -> TokenStream {
    let statements = captures.iter().enumerate().rev().map(|(index, capture)| {
        let Binding { name, cfg, .. } = capture.binding;
        let capture_mode = create_indexed_ident("capture_mode", index);
        emit!(#cfg let __captures = (__mode.capture_argument(#capture_mode, #name), __captures);)
    });
    emit!(let __captures = (); #(#statements)*)
}

/// Binds the next capture to the argument's name. The variable is marked as used, since only the
/// options may read the argument.
pub(super) fn expand_rebinding(binding: &Binding) -> TokenStream {
    let Binding { name, cfg, allow, .. } = binding;
    let name = if binding.is_self() { create_self_alias(name.span()) } else { name.clone() };
    let mutability = binding.mutability.filter(|_| !binding.is_by_reference);
    emit! {
        #cfg let (mut __capture, __captures) = __captures;
        #cfg #allow #[allow(clippy::shadow_unrelated)]
        let #mutability #name = __capture.get_argument();
        #cfg let _ = &#name;
    }
}

/// An unreachable `return` gives `?` and `return` in the body the function's output type.
pub(super) fn expand_return_type_hint(output: &Type) -> TokenStream {
    emit! {at output.span() =>
        if let ::core::option::Option::Some(__never) = ::core::option::Option::None::<#output> {
            return __never;
        }
    }
}

/// Emits the user's code in a block of its own, so that lints see it as it was written.
pub(super) fn expand_body(function: &Function, captures: &[Capture<'_>]) -> TokenStream {
    let body = &function.body;
    let code = rename_captured_self(body.code.clone(), captures);
    let (block, output) = (wrap_in_body_braces(function, code), &body.output);
    if !body.returns_future_expression {
        // The label suppresses `unused_braces` for a body of one line.
        let label = Lifetime::new("'body", create_hygienic_span(block.span()));
        return emit!(at block.span() => #label: #block);
    }
    let future_type = match body.future_kind {
        FutureKind::Boxed { is_send } => {
            let send_bound = is_send.then(|| emit!(+ ::core::marker::Send));
            let future = emit!(dyn ::core::future::Future<Output = #output> #send_bound + '_);
            emit!(::core::pin::Pin<::std::boxed::Box<#future>>)
        }
        FutureKind::Synchronous | FutureKind::AsyncFn | FutureKind::ImplFuture => emit!(_),
    };
    emit!(__private::call_once(move || -> #future_type #block).await)
}

fn rename_captured_self(code: TokenStream, captures: &[Capture<'_>]) -> TokenStream {
    if captures.iter().any(|capture| capture.binding.is_self()) {
        rename_self(code, &create_self_alias(Span::call_site()))
    } else {
        code
    }
}

fn create_self_alias(location: Span) -> Ident {
    Ident::new("__stampede_self", create_hygienic_span(location))
}
