//! Emits the check that the `key` expression has the same value in a spawned task as in its caller.
//!
//! The values differ if the key reads a task-local. The load then moves to its caller before any of
//! the user's body has run, so the body sees the same task-locals as the key did.

use proc_macro2::TokenStream;

use super::key::expand_key;
use crate::analyze::Plan;
use crate::syntax::tokens::contains_token;

/// Binds `__key_type`, through which both evaluations of the key infer the same type.
pub(super) fn expand_key_type(plan: &Plan<'_>) -> TokenStream {
    match plan.get_key_to_verify() {
        Some(_) => emit!(let __key_type = __private::TypeProbe::NEW;),
        None => emit!(),
    }
}

/// Constrains `__key_type` to the type of the caller's `__key`.
pub(super) fn expand_key_type_constraint(plan: &Plan<'_>) -> Option<TokenStream> {
    plan.get_key_to_verify().map(|_| emit!(__private::infer_key_type(__key_type, &__key);))
}

/// Emits the statement that precedes the body. `type_hint` gives `?` and `return` in the key their type.
pub(super) fn expand_key_check(plan: &Plan<'_>, type_hint: &TokenStream) -> Option<TokenStream> {
    let key = plan.get_key_to_verify()?;
    let bind_key = expand_key(plan);
    let evaluate_key = emit! {
        async {
            #type_hint
            { #bind_key __verifier.compare_key(__key_type, &__key); }
            ::core::future::pending().await
        }
    };
    // Awaiting the block would require each argument that it borrows to be `Sync`.
    let is_same_key = if contains_token(key, "await") {
        emit!(__verifier.verify(#evaluate_key).await)
    } else {
        emit!(__verifier.verify_now(#evaluate_key))
    };
    Some(emit! {
        if let ::core::option::Option::Some(__verifier) = __private::KeyVerifier::take() {
            let __is_same_key = #is_same_key;
            if !__is_same_key {
                __private::move_load_to_caller().await;
            }
        }
    })
}
