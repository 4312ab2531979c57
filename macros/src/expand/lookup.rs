//! Emits the synchronous lookup, and the options that a miss evaluates before it loads.

use proc_macro2::TokenStream;
use syn::Expr;
use syn::spanned::Spanned;

use super::key::expand_key;
use super::key_check::expand_key_type_constraint;
use super::policy::expand_cache_options;
use super::probe::{expand_check, expand_shared_borrow, expand_type_equality};
use crate::analyze::Plan;
use crate::analyze::generics::{has_self_type, is_generic};
use crate::parse::options::get_value;

/// Returns from the function on a hit, and otherwise binds `__miss`.
pub(super) fn expand_lookup(plan: &Plan<'_>) -> TokenStream {
    let options = plan.options;
    let bind_key = expand_key(plan);
    let constrain_key_type = expand_key_type_constraint(plan);
    let evaluate_bypass = expand_bypass_condition(plan);
    let (declare_function, (bind_cache, lookup)) =
        (expand_function_static(), expand_lookup_call(plan));
    let check_exists = get_value(&options.exists).map(expand_exists);
    let add_tags = get_value(&options.tags).map(|tags| expand_tags(tags));
    emit! {
        #evaluate_bypass
        let __miss = {
            #declare_function
            #bind_key
            #constrain_key_type
            #bind_cache
            match #lookup {
                __private::Lookup::Hit(__result) => return __private::convert_hit(__create_adapter, __result),
                __private::Lookup::Miss(__miss) => __miss,
            }
        };
        #check_exists
        #add_tags
    }
}

/// Binds `__is_bypassed`, if the function has `bypass_if`.
pub(super) fn expand_bypass_condition(plan: &Plan<'_>) -> Option<TokenStream> {
    let condition = get_value(&plan.options.bypass_if)?;
    Some(emit!(let __is_bypassed: ::core::primitive::bool = #condition;))
}

pub(super) fn expand_function_static() -> TokenStream {
    emit! {
        static __STAMPEDE_FUNCTION: __private::CachedFunction = __private::CachedFunction::new(__stampede_marker);
        fn __stampede_marker() -> &'static ::core::primitive::str {
            ::core::any::type_name_of_val(&__stampede_marker)
        }
    }
}

/// Returns the statements that bind `__cache`, if it is named, and the expression that looks up `__key`.
pub(super) fn expand_lookup_call(plan: &Plan<'_>) -> (Option<TokenStream>, TokenStream) {
    let bind_cache = get_value(&plan.options.cache).map(expand_named_cache);
    let (create_options, instantiation) =
        (expand_cache_options(plan), expand_instantiation_id(plan));
    let lookup = match bind_cache {
        _ if plan.options.bypass_if.is_some() => {
            let cache = if bind_cache.is_some() { emit!(Some(__cache)) } else { emit!(None) };
            emit! {
                lookup_unless_bypassed(
                    __is_bypassed, ::core::option::Option::#cache, #instantiation, &__key, #create_options,
                )
            }
        }
        Some(_) => emit!(lookup_in(__cache, #instantiation, &__key, #create_options)),
        None => emit!(lookup(#instantiation, &__key, #create_options)),
    };
    (bind_cache, emit!(__STAMPEDE_FUNCTION.#lookup))
}

/// Binds `__cache`, and checks its key and value types.
fn expand_named_cache(cache: &Expr) -> TokenStream {
    let borrow = expand_shared_borrow(cache);
    let expected_type = emit!(__create_adapter().probe_cache(&__key));
    let has_expected_type = expand_type_equality(emit!(*__cache), &expected_type);
    let check =
        expand_check("MatchingCacheType", cache, has_expected_type, expected_type, emit!(__cache));
    emit!(let __cache: &__private::Cache<_, _> = #borrow; #check)
}

/// Each instantiation has its own implicit cache. A named cache serves every type of a skipped argument,
/// but only one implementor of a trait or one instantiation of an `impl`.
fn expand_instantiation_id(plan: &Plan<'_>) -> TokenStream {
    if plan.options.cache.is_none() || !is_generic(plan.function) {
        return emit!(__private::get_instantiation_id(|| ()));
    }
    let self_type = if has_self_type(plan.options, plan.function) {
        emit!(Self)
    } else {
        emit!(__private::UnknownSelf)
    };
    emit!({
        static __STAMPEDE_GROUPS: __private::InstantiationGroups =
            __private::InstantiationGroups::new(&__STAMPEDE_FUNCTION);
        __STAMPEDE_GROUPS.get_group_id::<#self_type, _>(|| ())
    })
}

fn expand_exists(condition: &Expr) -> TokenStream {
    emit! {
        if __miss.requires_load() {
            let __exists: ::core::primitive::bool = #condition;
            if !__exists {
                return __private::convert_hit(__create_adapter, __miss.reject_as_not_found());
            }
        }
    }
}

pub(super) fn expand_tags(tags: &[Expr]) -> TokenStream {
    let tags = tags.iter().map(|tag| emit!(at tag.span() => &(#tag)));
    emit!(let __miss = __miss.with_tags(&[#(__private::TagName::as_tag_name(#tags)),*]);)
}
