//! The rules that relate options to each other and to the function's signature.
//!
//! Only the first violation is reported. Rules that depend on types are checked by the expansion, with
//! the diagnostics in the runtime crate's `macro_support`.

mod batch;

use humantime::format_duration;
use proc_macro2::{Ident, Span, TokenTree};
use syn::ext::IdentExt;
use syn::{Error, Expr, FnArg, Lit, Pat, Result, ReturnType, Type};

use crate::analyze::Plan;
use crate::analyze::capture::InlineReason;
use crate::analyze::generics::find_result_type_parameter;
use crate::parse::body::FutureKind;
use crate::parse::function::{Binding, Function};
use crate::parse::options::{
    Evaluation, NotFound, OptionExpression, Options, ShareErrors, Ttl, find_closest_name, get_name,
    get_value, reject_option,
};
use crate::syntax::expressions::{get_literal, ungroup_expr};
use crate::syntax::tokens::{any_token, contains_lifetime, contains_token, is_token};
use crate::syntax::types::{get_type_arguments, has_nested_borrow, has_non_static_lifetime};
use crate::syntax::variables::{list_format_captures, reads_variable};

pub(crate) fn validate_plan(plan: &Plan<'_>) -> Result<()> {
    let Plan { options, function, .. } = plan;
    check_option_combinations(options)?;
    check_cache_none(options)?;
    check_previous_name(plan)?;
    check_synchronous_options(plan)?;
    check_future_lifetime(function)?;
    check_output_type(&function.body.output)?;
    check_skipped_names(options, function)?;
    batch::check_batch(plan)?;
    check_argument_reads(plan)?;
    check_refresh_ahead_owner(plan)?;
    check_tag_literals(options, function)?;
    check_named_cache(plan)?;
    check_spawn_requirement(plan)?;
    check_key_parts(plan)
}

fn check_option_combinations(options: &Options) -> Result<()> {
    let Some(ttl) = get_value(&options.ttl) else {
        let message = "`ttl` is required; add `ttl = \"60s\"`, or `ttl = \"forever\"`";
        return Err(Error::new(Span::call_site(), message));
    };
    if let (Some(skip), Some(_)) = (&options.skip, &options.key) {
        let reason = "has no effect with `key`, which defines the whole key; remove one of them";
        return reject_option(&skip.name, reason);
    }
    if let (Some(weight), None) = (&options.weight, &options.capacity) {
        let reason = "requires `capacity`, the maximum total weight; add `capacity = ..`";
        return reject_option(&weight.name, reason);
    }
    if let (Some(soft_timeout), None) = (&options.soft_timeout, &options.stale_if_error) {
        let reason = "requires `stale_if_error`, which retains the stale value to serve; add \
                      `stale_if_error = \"1h\"`";
        return reject_option(&soft_timeout.name, reason);
    }
    if let (Some(timeout), Some(soft_timeout)) = (&options.timeout, &options.soft_timeout)
        && let Some(hard_limit) = timeout.value.get_literal()
        && let Some(soft_limit) = soft_timeout.value.get_literal()
        && soft_limit >= hard_limit
    {
        let (soft_limit, hard_limit) = (format_duration(soft_limit), format_duration(hard_limit));
        let reason = format!("({soft_limit}) must be less than `timeout` ({hard_limit})");
        return reject_option(&soft_timeout.name, &reason);
    }
    if let Some(not_found) = &options.not_found
        && let NotFound::Predicate(_) = not_found.value
        && let Some(ShareErrors::Disabled) = get_value(&options.share_errors)
    {
        let reason = "as a closure shares the matching error with every caller, but `share_errors` is `false`; \
                      name a unit variant in `not_found`, or write `share_errors = |e| ..`";
        return reject_option(&not_found.name, reason);
    }
    if let (Some(time_to_idle), Some(_)) = (&options.time_to_idle, &options.refresh_ahead) {
        let reason = "conflicts with `refresh_ahead`, which has its own idle period; remove `time_to_idle`, \
                      and write `refresh_ahead(idle = \"10m\")`";
        return reject_option(&time_to_idle.name, reason);
    }
    let option_requiring_entries = get_name(&options.swr)
        .or(get_name(&options.stale_if_error))
        .or(get_name(&options.refresh_ahead));
    if let (Ttl::Fixed(ttl), Some(name)) = (ttl, option_requiring_entries)
        && ttl.is_zero()
    {
        let reason = "requires stored values, but a `ttl` of zero stores none; increase `ttl`";
        return reject_option(name, reason);
    }
    Ok(())
}

/// With `cache_none`, only a `not_found` error means "not found".
fn check_cache_none(options: &Options) -> Result<()> {
    if options.cache_none.is_none() {
        return Ok(());
    }
    let negative = get_name(&options.negative).filter(|_| options.not_found.is_none());
    let exists = get_name(&options.exists).filter(|_| options.get_not_found_variant().is_none());
    if let Some(name) = negative.filter(|_| options.batch.is_some()) {
        let reason = "has no effect with `cache_none`, which stores an absent id for `ttl`; remove one of them";
        return reject_option(name, reason);
    }
    let reason = "requires a result that means \"not found\", but `cache_none` makes `None` a value; \
                  remove one of them, or name an error variant in `not_found`";
    negative.or(exists).map_or(Ok(()), |name| reject_option(name, reason))
}

fn check_previous_name(plan: &Plan<'_>) -> Result<()> {
    if let Some(name) = get_value(&plan.options.previous)
        && plan.function.bindings.iter().any(|binding| binding.name == *name)
    {
        let message = format!(
            "`previous` declares the variable `{name}`, which would shadow an argument; choose another name"
        );
        return Err(Error::new(name.span(), message));
    }
    Ok(())
}

/// The options that require spawned loads are rejected by `check_spawn_requirement`.
fn check_synchronous_options(plan: &Plan<'_>) -> Result<()> {
    if !plan.function.is_synchronous() {
        return Ok(());
    }
    if let Some(name) = get_name(&plan.options.timeout) {
        let reason = "cancels a load, but a synchronous body cannot be cancelled; write `async fn`, or \
                      set a timeout on the operation in the body";
        return reject_option(name, reason);
    }
    if let Some(name) = get_name(&plan.options.origin) {
        let reason = "queues a load, but a blocked thread could be the one that runs the loads ahead \
                      of it; write `async fn`, or remove `origin`";
        return reject_option(name, reason);
    }
    Ok(())
}

/// The expansion reads the arguments inside the future, so the future must be able to borrow them.
fn check_future_lifetime(function: &Function) -> Result<()> {
    let ReturnType::Type(_, future_type) = &function.signature.output else { return Ok(()) };
    let is_static = match function.body.future_kind {
        FutureKind::Synchronous | FutureKind::AsyncFn => false,
        // Without a `'static` bound, what an `impl Future` captures depends on the edition.
        FutureKind::ImplFuture => any_token(future_type, &is_static_bound),
        FutureKind::Boxed { .. } => true,
    };
    if !is_static || has_non_static_lifetime(future_type) {
        return Ok(());
    }
    let Some(parameter) = function.signature.inputs.iter().find(|input| is_borrowed(input)) else {
        return Ok(());
    };
    let message = "the future of a cached function captures its arguments, but this future is `'static` \
                   and this argument is borrowed; take it by value, or cache an `async fn` that this \
                   function calls";
    Err(Error::new_spanned(parameter, message))
}

fn is_static_bound(before: &[TokenTree], token: &TokenTree, _: &[TokenTree]) -> bool {
    let is_reference_lifetime = is_token(before.iter().rev().nth(1), "&");
    is_token(before.last(), "'") && is_token(Some(token), "static") && !is_reference_lifetime
}

fn is_borrowed(parameter: &FnArg) -> bool {
    match parameter {
        FnArg::Receiver(receiver) => has_non_static_lifetime(receiver),
        FnArg::Typed(parameter) => {
            has_non_static_lifetime(&parameter.ty) && !matches!(*parameter.pat, Pat::Wild(_))
        }
    }
}

fn check_output_type(output: &Type) -> Result<()> {
    if contains_token(output, "impl") {
        let message = "the return type of a cached function cannot contain `impl Trait`; write the \
                       concrete type, or cache the function that this one calls";
        return Err(Error::new_spanned(output, message));
    }
    let value_type = get_type_arguments(output).first().copied().unwrap_or(output);
    // The result of a cached closure may borrow from the closure's own parameters.
    let is_callable = contains_token(value_type, "Fn") || contains_token(value_type, "fn");
    if has_non_static_lifetime(value_type) && !is_callable {
        let message = "a cached value must be `'static`, because it outlives the call; return an owned \
                       type, such as `String` or `Arc<T>`";
        return Err(Error::new_spanned(value_type, message));
    }
    Ok(())
}

fn check_skipped_names(options: &Options, function: &Function) -> Result<()> {
    let Some(skipped_names) = get_value(&options.skip) else { return Ok(()) };
    for (index, name) in skipped_names.iter().enumerate() {
        if skipped_names[..index].contains(name) {
            return Err(Error::new(name.span(), format!("`{name}` is skipped twice; remove one")));
        }
        if function.bindings.iter().all(|binding| binding.name != *name) {
            return Err(Error::new(name.span(), describe_unknown_argument(name, function)));
        }
    }
    Ok(())
}

fn describe_unknown_argument(name: &Ident, function: &Function) -> String {
    let named_bindings = function.bindings.iter().filter(|binding| !binding.is_wildcard());
    let names: Vec<_> = named_bindings.map(|binding| binding.name.to_string()).collect();
    let fix = match find_closest_name(&name.to_string(), names.iter().map(String::as_str)) {
        Some(closest) => format!("did you mean `{closest}`?"),
        None if names.is_empty() => "it has none, so remove `skip`".to_owned(),
        None => format!("its arguments are `{}`", names.join("`, `")),
    };
    format!("`{name}` is not an argument of this function; {fix}")
}

/// Checks that each option reads only the arguments that are available at its evaluation time.
fn check_argument_reads(plan: &Plan<'_>) -> Result<()> {
    for option in plan.options.list_expressions() {
        for binding in &plan.function.bindings {
            if reads_variable(&option.expr, &binding.name)
                && let Some(message) = describe_invalid_read(plan, &option, binding)
            {
                return Err(Error::new_spanned(option.expr, message));
            }
        }
    }
    Ok(())
}

/// Returns the error for `option` reading `binding`, or `None` if it may.
fn describe_invalid_read(
    plan: &Plan<'_>,
    option: &OptionExpression<'_>,
    binding: &Binding,
) -> Option<String> {
    let (name, argument) = (option.name, &binding.name);
    let differs_between_keys = plan.key.depends_on(binding) && !plan.key.is_cache_owner(binding);
    match option.evaluation {
        // The first caller's argument would apply to every other key.
        Evaluation::PerCache(_) | Evaluation::PerValue if differs_between_keys => {
            let fix = if name == "ttl" {
                "return the TTL in a field of the value, and write `ttl = |value| value.ttl`"
                    .to_owned()
            } else if option.evaluation == Evaluation::PerValue {
                format!(
                    "return `{argument}` in a field of the value, and read that field in the closure"
                )
            } else {
                "use a constant, the configuration or the owner of `cache`".to_owned()
            };
            Some(format!(
                "`{name}` is evaluated once for the whole cache, but `{argument}` differs between keys; {fix}"
            ))
        }
        Evaluation::PerValue if is_borrowed_by_closure(&option.expr, binding) => Some(format!(
            "the `{name}` closure is stored in the cache, so it cannot borrow `{argument}`; move an owned \
             copy of what it reads into it, as in `{name} = {{ let setting = ..; move |value| .. }}`"
        )),
        Evaluation::PerError => Some(format!(
            "`{name}` applies to the errors of every caller, so it cannot read the argument `{argument}`; \
             use only the closure's parameter, constants and statics"
        )),
        _ => None,
    }
}

/// Whether `expr`, which reads `binding`, is a closure that is not `'static` as a result.
fn is_borrowed_by_closure(expr: &Expr, binding: &Binding) -> bool {
    let Expr::Closure(closure) = ungroup_expr(expr) else { return false };
    let ty = &binding.parameter_type;
    has_non_static_lifetime(ty) || closure.capture.is_none() && !contains_lifetime(ty, "static")
}

/// `refresh_ahead` retains the arguments, so a cache inside an argument would keep its owner alive.
fn check_refresh_ahead_owner(plan: &Plan<'_>) -> Result<()> {
    if let Some(refresh_ahead) = &plan.options.refresh_ahead
        && refresh_ahead.value.idle.is_none()
        && let Some(Binding { name, .. }) = plan.key.cache_owner
    {
        let reason = format!(
            "retains a clone of `{name}`, so its cache would continue to reload after `{name}` is dropped; \
             write `refresh_ahead(idle = \"1h\")`, or `idle = \"forever\"` if `{name}` is never dropped"
        );
        return reject_option(&refresh_ahead.name, &reason);
    }
    Ok(())
}

/// A literal that was meant for `format!` would give every entry one tag, which is never invalidated.
fn check_tag_literals(options: &Options, function: &Function) -> Result<()> {
    for tag in get_value(&options.tags).into_iter().flatten() {
        let Some(Lit::Str(literal)) = get_literal(tag) else { continue };
        let text = literal.value();
        let is_argument =
            |name: &String| function.bindings.iter().any(|binding| binding.name.unraw() == name);
        if let Some(name) = list_format_captures(&text).into_iter().find(is_argument) {
            let message = format!(
                "a string literal does not interpolate `{name}`; write `format!({text:?})`"
            );
            return Err(Error::new_spanned(tag, message));
        }
    }
    Ok(())
}

fn check_named_cache(plan: &Plan<'_>) -> Result<()> {
    let Some(cache) = &plan.options.cache else { return Ok(()) };
    if let Expr::Call(call) = ungroup_expr(&cache.value)
        && contains_token(&call.func, "Cache")
        && !contains_token(&call.func, "clone")
    {
        let reason = "would create an empty cache at each call; store the cache in a `static` or a \
                      field, and name that";
        return reject_option(&cache.name, reason);
    }
    if let Some(parameter) = find_result_type_parameter(plan.function, &plan.key) {
        let reason = format!(
            "is shared by every `{parameter}`, so one type would receive another's values; remove `cache` \
             to give each type its own cache, or use `{parameter}` only in skipped arguments"
        );
        return reject_option(&cache.name, &reason);
    }
    Ok(())
}

fn check_spawn_requirement(plan: &Plan<'_>) -> Result<()> {
    if let Err(InlineReason { cause, fix }) = &plan.captures
        && let Some(name) = plan.options.find_option_requiring_spawn()
    {
        let option = if name == "inline" { "inline = false".to_owned() } else { name.to_string() };
        let message =
            format!("`{option}` requires spawned loads, but {cause}; {fix}, or remove `{option}`");
        return Err(Error::new(name.span(), message));
    }
    Ok(())
}

fn check_key_parts(plan: &Plan<'_>) -> Result<()> {
    if plan.options.key.is_some() {
        return Ok(());
    }
    for Binding { name, is_whole_parameter, parameter_type, .. } in &plan.key.bindings {
        let is_batch_keys =
            plan.keys_argument.as_ref().is_some_and(|keys| keys.binding.name == *name);
        if *is_whole_parameter && !is_batch_keys && has_nested_borrow(parameter_type) {
            let message = format!(
                "`{name}` contains a borrow, so it cannot be stored in a cache key; if the result does not \
                 depend on it, write `skip({name})`; otherwise list its fields or an owned copy in `key = ..`"
            );
            return Err(Error::new(name.span(), message));
        }
    }
    Ok(())
}
