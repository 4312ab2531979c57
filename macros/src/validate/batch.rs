//! The rules for a function that has `batch`.

use syn::{Error, Expr, Ident, Result};

use crate::analyze::Plan;
use crate::analyze::batch::is_keys_argument;
use crate::parse::options::{Batch, Options, get_name, get_value, reject_option};
use crate::syntax::expressions::ungroup_expr;
use crate::syntax::variables::reads_variable;

pub(super) fn check_batch(plan: &Plan<'_>) -> Result<()> {
    let Some(batch) = get_value(&plan.options.batch) else { return Ok(()) };
    if let Some(name) = get_name(&plan.options.batch).filter(|_| plan.function.is_synchronous()) {
        return reject_option(
            name,
            "runs its chunks concurrently, which a synchronous function cannot; write `async fn`",
        );
    }
    check_unsupported_options(plan.options)?;
    check_keys_argument(plan, batch)?;
    check_argument_reads(plan, batch)
}

fn check_unsupported_options(options: &Options) -> Result<()> {
    let unsupported = [
        (
            get_name(&options.not_found),
            "an error does not say which keys were not found; omit those keys from the result, and \
             remove `not_found`",
        ),
        (
            get_name(&options.exists),
            "it is one condition for the whole call; filter the keys before the call, and remove `exists`",
        ),
        (
            get_name(&options.refresh_ahead),
            "its timers would make one query for each key; use `swr`, whose refreshes are batched",
        ),
        (
            get_name(&options.previous),
            "a chunk has one previous value for each key; remove `previous`",
        ),
    ];
    for (name, reason) in unsupported {
        if let Some(name) = name {
            return reject_option(name, &format!("cannot be used with `batch`, because {reason}"));
        }
    }
    if let Some(name) = get_name(&options.negative).or(get_name(&options.cache_none))
        && get_value(&options.batch).is_some_and(Batch::is_grouped)
    {
        let reason = "has no effect with `group_by`, because an empty group is a value; remove it, and \
                      write `ttl = |rows| ..` to give an empty group a shorter ttl";
        return reject_option(name, reason);
    }
    Ok(())
}

fn check_keys_argument(plan: &Plan<'_>, batch: &Batch) -> Result<()> {
    let (keys, mut bindings) = (&batch.keys, plan.function.bindings.iter());
    let Some(binding) = bindings.find(|binding| is_keys_argument(plan.options, binding)) else {
        return reject_option(
            keys,
            "is not an argument of this function; name the one that has the keys",
        );
    };
    if plan.keys_argument.is_none() {
        let message = format!(
            "`batch` cannot rebuild `{keys}` from the keys to load; declare it as `&[K]`, `Vec<K>`, \
             `&[&str]` or a set"
        );
        return Err(Error::new_spanned(&binding.parameter_type, message));
    }
    if !plan.key.depends_on(binding) {
        let reason = "must be part of the cache key, or every element would share one entry; remove it \
                      from `skip`, or add it to `key`";
        return reject_option(keys, reason);
    }
    let partial_key = get_value(&plan.options.key).filter(|key| !has_whole_element(key, keys));
    if let Some(key) = plan.key.context_dependent_expr.or(partial_key) {
        let message = format!(
            "with `batch`, `key` can contain only arguments and their fields, with `{keys}` as one \
             part, which stands for an element; write it as in `key = (self.tenant, {keys})`, and pass any other part as an argument"
        );
        return Err(Error::new_spanned(key, message));
    }
    Ok(())
}

/// Whether `keys` is one of the parts of `key`, and no other part reads it.
fn has_whole_element(key: &Expr, keys: &Ident) -> bool {
    match ungroup_expr(key) {
        Expr::Path(path) => path.path.is_ident(keys),
        Expr::Tuple(tuple) => tuple
            .elems
            .iter()
            .filter(|part| reads_variable(part, keys))
            .all(|part| matches!(ungroup_expr(part), Expr::Path(_))),
        _ => false,
    }
}

fn check_argument_reads(plan: &Plan<'_>, batch: &Batch) -> Result<()> {
    let (options, keys) = (plan.options, &batch.keys);
    let mut tags = get_value(&options.tags).into_iter().flatten();
    if let Some(tag) = tags.find(|tag| reads_variable(tag, keys)) {
        let message = format!(
            "`tags` applies to every key of a call, so it cannot read `{keys}`; tag each entry with \
             `value_tags = |value| ..`"
        );
        return Err(Error::new_spanned(tag, message));
    }
    for (name, expr) in batch.list_expressions() {
        let mut arguments = plan.function.bindings.iter().map(|binding| &binding.name);
        if let Some(argument) = arguments.find(|argument| reads_variable(&expr, argument)) {
            let message = format!(
                "`{name}` applies to the keys of every caller, so it cannot read the argument \
                 `{argument}`; use constants and statics"
            );
            return Err(Error::new_spanned(expr, message));
        }
    }
    Ok(())
}
