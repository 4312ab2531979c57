//! Emits the function that builds the `ReturnAdapter`: it classifies the return type, then checks and
//! applies the options about errors.

use proc_macro2::{Ident, TokenStream};
use syn::spanned::Spanned;

use super::probe::{expand_check, expand_type_equality, with_probe_traits};
use crate::analyze::Plan;
use crate::parse::options::{NotFound, Options, ShareErrors, get_name, get_value};

/// Binds `__create_adapter`.
pub(super) fn expand_return_adapter(plan: &Plan<'_>) -> TokenStream {
    let statements = [
        expand_output_probes(plan),
        expand_error_probes(plan),
        expand_error_checks(plan.options),
        expand_error_handling(plan.options),
    ];
    emit!(let __create_adapter = || { #(#statements)* };)
}

/// Binds `__adapter`, `__is_result` and `__has_option`, and checks the value type.
fn expand_output_probes(plan: &Plan<'_>) -> TokenStream {
    let (options, output) = (plan.options, &plan.function.body.output);
    let probe_output = with_probe_traits(emit!((&&&__output).stampede_probe_return_type()));
    let is_not_nested = with_probe_traits(emit!((&&__output).stampede_probe_nested_result()));
    let value_probe = emit!(__adapter.probe_value());
    let is_cacheable = with_probe_traits(emit!((&&#value_probe).stampede_probe_value()));
    let require = |option: Option<&Ident>, diagnostic, predicate| {
        Some(expand_check(diagnostic, option?, predicate, emit!(__output), emit!(__adapter)))
    };
    let exists = get_name(&options.exists).filter(|_| options.get_not_found_variant().is_none());
    let negative = find_negative_without_not_found(options);
    // For a batch function, `cache_none` applies to the entries and not to the output.
    let keep_option =
        get_name(&options.cache_none).filter(|_| options.batch.is_none()).map(|name| {
            let adapter = with_probe_traits(emit!((&&__output).stampede_probe_optional_value()));
            let check = require(Some(name), "ReturnsOption", emit!(__has_option));
            emit!(let __adapter = #adapter; #check)
        });
    let checks = [
        keep_option,
        Some(expand_check(
            "NoNestedResult",
            output,
            is_not_nested,
            emit!(__output),
            emit!(__adapter),
        )),
        Some(expand_check("CacheableValue", output, is_cacheable, value_probe, emit!(__adapter))),
        require(options.find_option_requiring_result(), "ReturnsResult", emit!(__is_result)),
        require(negative, "ReturnsOptionOrResult", emit!(__is_result.or(__has_option))),
        require(exists, "HasNotFoundResult", emit!(__has_option)),
    ];
    emit! {
        let __output = __private::TypeProbe::<#output>::NEW;
        let (__adapter, __is_result, __has_option) = #probe_output;
        #(#checks)*
    }
}

/// Binds each optional operation on the error type, and the predicate that the type supports it.
fn expand_error_probes(plan: &Plan<'_>) -> TokenStream {
    let probe_clone = match get_value(&plan.options.share_errors) {
        Some(ShareErrors::Closure(closure)) => emit!(__adapter.coerce_error_cloner(#closure)),
        _ => with_probe_traits(emit!((&&__error).stampede_probe_error_clone())),
    };
    // One reference selects the fallback impl, which does not require `'static`.
    let references = if plan.may_error_borrow { emit!(&) } else { emit!(&&&) };
    let probe_erase = with_probe_traits(
        emit!((#references __error.pair_with(__can_clone)).stampede_probe_error_erase()),
    );
    let probe_display = with_probe_traits(emit!((&&&&&__error).stampede_probe_error_display()));
    let probe_default_sharing =
        with_probe_traits(emit!((&&&__error).stampede_probe_default_sharing()));
    let probe_from = match get_value(&plan.options.map_error) {
        Some(closure) => emit!(__adapter.coerce_error_converter(#closure)),
        None => with_probe_traits(emit!((&&&__error).stampede_probe_error_from())),
    };
    emit! {
        let __error = __adapter.probe_error();
        let (__cloner, __can_clone) = #probe_clone;
        let (__eraser, __can_erase) = #probe_erase;
        let (__formatter, __can_format) = #probe_display;
        let (__converter, __can_convert) = #probe_from;
        let (__default_converter, __is_shared_by_default) = #probe_default_sharing;
    }
}

fn expand_error_checks(options: &Options) -> TokenStream {
    let require = |option: Option<&Ident>, diagnostic, predicate| {
        Some(expand_check(diagnostic, option?, predicate, emit!(__error), emit!(__adapter)))
    };
    let check_variant = options.get_not_found_variant().map(|path| {
        let has_error_type = expand_type_equality(path, emit!(__error));
        expand_check("MatchingErrorType", path, has_error_type, emit!(__error), emit!(__adapter))
    });
    let check_conversion =
        require(options.find_rejecting_option(), "FromCacheError", emit!(__can_convert));
    let can_share = emit!(__can_erase.or(__can_format.and(__can_convert)));
    let share_errors = get_name(&options.share_errors);
    let check_sharing = match (get_value(&options.share_errors), get_value(&options.not_found)) {
        (Some(ShareErrors::Closure(_)), _) => {
            require(share_errors, "SendError", emit!(__can_erase))
        }
        (Some(ShareErrors::Enabled), _) => require(share_errors, "ShareableError", can_share),
        (Some(ShareErrors::Disabled), _) => {
            let negative = find_negative_without_not_found(options);
            require(negative, "NegativeWithoutSharing", emit!(__has_option))
        }
        (None, Some(NotFound::Variant(_))) => None,
        (None, Some(NotFound::Predicate(_))) => {
            let predicate = emit!(__can_erase.or(__can_format.and(__is_shared_by_default)));
            require(get_name(&options.not_found), "ShareableNotFoundError", predicate)
        }
        (None, None) => {
            let predicate = emit!(__has_option.or(#can_share));
            require(find_negative_without_not_found(options), "CacheableError", predicate)
        }
    };
    emit!(#check_variant #check_conversion #check_sharing)
}

/// Evaluates to `__adapter`, configured with the error operations and the `not_found` option.
fn expand_error_handling(options: &Options) -> TokenStream {
    // The first method whose arguments are all `Some` determines how errors are shared.
    let with_sharing = match get_value(&options.share_errors) {
        Some(ShareErrors::Disabled) => emit!(),
        Some(ShareErrors::Enabled | ShareErrors::Closure(_)) => emit! {
            .with_error_cloner(__cloner, __eraser).with_error_formatter(__formatter, __converter)
        },
        None => emit! {
            .with_error_cloner(__cloner, __eraser).with_error_formatter(__formatter, __default_converter)
        },
    };
    let with_not_found = match get_value(&options.not_found) {
        Some(NotFound::Variant(path)) => emit! {at path.span() =>
            .with_not_found_variant(|| #path, |__error| ::core::matches!(*__error, #path))
        },
        Some(NotFound::Predicate(predicate)) => emit!(.with_not_found_predicate(#predicate)),
        None if find_negative_without_not_found(options).is_some() => {
            emit!(.with_error_caching(__has_option, __formatter))
        }
        None => emit!(),
    };
    emit!(__adapter.with_error_converter(__converter) #with_sharing #with_not_found)
}

/// For a batch function, "not found" is a key that is absent from the result.
fn find_negative_without_not_found(options: &Options) -> Option<&Ident> {
    get_name(&options.negative).filter(|_| options.not_found.is_none() && options.batch.is_none())
}
