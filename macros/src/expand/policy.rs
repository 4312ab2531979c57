//! Emits the closure that evaluates the per-cache options. The runtime calls it once for each cache.

use proc_macro2::TokenStream;
use syn::spanned::Spanned;
use syn::{Expr, ExprBlock, ExprClosure, Ident, Stmt};

use super::probe::{expand_shared_borrow, with_probe_traits};
use crate::analyze::Plan;
use crate::parse::options::{Conversion, Evaluation, OptionExpression, Options, get_value};
use crate::syntax::expressions::ungroup_expr;

pub(super) fn expand_cache_options(plan: &Plan<'_>) -> TokenStream {
    let options = plan.options;
    let mut assignments = TokenStream::new();
    for OptionExpression { name, expr, evaluation } in options.list_expressions() {
        if let Evaluation::PerCache(conversion) = evaluation {
            assignments.extend(expand_assignment(name, conversion, &expr));
        }
    }
    assignments.extend(expand_value_functions(options));
    assignments.extend(expand_role(options));
    let (has_tags, is_untracked) = (options.tags.is_some(), options.untracked.is_some());
    let uses_background_runtime = plan.function.is_synchronous() || options.on_removal.is_some();
    let keeps_expired_values = options.previous.is_some();
    let (verifies_key, forbids_inline) =
        (plan.get_key_to_verify().is_some(), options.forbids_inline());
    emit! {
        || {
            let mut __options = __private::CacheOptions::new(__STAMPEDE_FUNCTION.get_path());
            __options.execution.is_inline = __mode.is_inline();
            __options.execution.verifies_key = #verifies_key;
            __options.execution.forbids_inline = #forbids_inline;
            __options.execution.uses_background_runtime = #uses_background_runtime;
            __options.policy.keeps_expired_values = #keeps_expired_values;
            __options.policy.has_tags = #has_tags;
            __options.policy.untracked = #is_untracked;
            #assignments
            __options
        }
    }
}

/// Describes the function to another that names the same cache.
fn expand_role(options: &Options) -> Option<TokenStream> {
    options.cache.as_ref()?;
    let role = match get_value(&options.batch) {
        Some(batch) => {
            let stores_not_found = !batch.is_grouped() && options.cache_none.is_none();
            emit!(__private::FunctionRole::Batch { stores_not_found: #stores_not_found })
        }
        None => emit!(__create_adapter().get_role()),
    };
    Some(emit!(__options.role = #role;))
}

/// Assigns the options that are functions of the value.
fn expand_value_functions(options: &Options) -> TokenStream {
    let assign = |field, output, function: TokenStream| emit!(__options.policy.#field = __create_adapter().erase_value_fn::<#output>(#function););
    let ttl = options
        .get_ttl_closure()
        .map(|ttl| assign(emit!(ttl_fn), emit!(::core::time::Duration), emit!(#ttl)));
    let weight = get_value(&options.weight)
        .map(|weigher| assign(emit!(weigher), emit!(::core::primitive::usize), emit!(#weigher)));
    let value_tags = get_value(&options.value_tags)
        .map(|function| assign(emit!(value_tags), emit!(_), expand_value_tags(function)));
    let cache_if = match get_value(&options.cache_if) {
        Some(predicate) => {
            assign(emit!(cache_if), emit!(::core::primitive::bool), emit!(#predicate))
        }
        None => {
            let predicate = with_probe_traits(emit!(
                (&&&&&__create_adapter().probe_value()).stampede_probe_inner_error()
            ));
            emit!(__options.policy.cache_if = __private::erase_default_cache_if(#predicate);)
        }
    };
    let on_removal = get_value(&options.on_removal).map(|listener| {
        emit! {
            __options.policy.on_removal =
                __private::erase_removal_listener(__create_adapter().probe_cache(&__key), #listener);
        }
    });
    emit!(#ttl #weight #value_tags #cache_if #on_removal)
}

/// Wraps `function` in a closure that returns owned tags. A closure's result can borrow from its
/// parameter only if that has a single lifetime, so the user's closure is created for each value.
fn expand_value_tags(function: &Expr) -> TokenStream {
    match ungroup_expr(function) {
        Expr::Closure(closure) => {
            let closure = ExprClosure { capture: None, ..closure.clone() };
            emit!(at function.span() => move |__value| __private::collect_value_tags(__value, #closure))
        }
        Expr::Block(ExprBlock { block, .. })
            if let [statements @ .., Stmt::Expr(tail, None)] = block.stmts.as_slice() =>
        {
            let tail = expand_value_tags(tail);
            emit!({ #(#statements)* #tail })
        }
        _ => emit! {at function.span() => {
            let __get_tags = #function;
            move |__value| __private::collect_value_tags(__value, &__get_tags)
        }},
    }
}

fn expand_assignment(name: &Ident, conversion: Conversion, expr: &Expr) -> TokenStream {
    let assign = |field, value| emit!(at name.span() => __options.#field = #value;);
    match conversion {
        Conversion::Identity => assign(emit!(policy.#name), emit!(#expr)),
        Conversion::WrapInSome => assign(
            emit!(policy.#name),
            emit!(at expr.span() => ::core::option::Option::Some(#expr)),
        ),
        Conversion::ToString => assign(
            emit!(#name),
            emit!(at expr.span() => ::std::string::ToString::to_string(&(#expr))),
        ),
        Conversion::CloneOrigin => {
            let borrow = expand_shared_borrow(expr);
            emit! {at expr.span() => {
                let __origin: &__private::Origin = #borrow;
                __private::set_origin(&mut __options, __origin);
            }}
        }
    }
}
