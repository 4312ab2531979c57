//! Emits the lookup and the load of a batch function:
//!
//! ```text
//! let __shape = ..;                                   // map, `row_key` or `group_by`
//! let mut __lookup = BatchLookup::new(__shape, ids.len());
//! while __lookup.start_pass() {
//!     for ids in ids.iter() { __lookup.visit_id(__shape, ids, &(tenant, ids), || ..); }
//! }
//! let __miss = match __lookup.finish() { Ok(output) => return .., Err(miss) => miss };
//! __mode.call_batch(__miss, .., || (db.clone(), tenant), |(db, tenant), ids| async move { .. }).await
//! ```

use proc_macro2::{Ident, TokenStream};
use syn::Type;

use super::key::expand_key;
use super::load::{expand_body, expand_captures, expand_rebinding, expand_return_type_hint};
use super::lookup::{
    expand_bypass_condition, expand_function_static, expand_lookup_call, expand_tags,
};
use super::probe::{expand_check, with_probe_traits};
use super::{create_hygienic_span, create_indexed_ident, wrap_in_body_braces};
use crate::analyze::Plan;
use crate::analyze::batch::{KeysArgument, is_keys_argument};
use crate::analyze::capture::{Capture, CaptureMode};
use crate::parse::function::Binding;
use crate::parse::options::{Batch, ParsedOption, get_value};
use crate::syntax::types::ungroup_type;

pub(super) fn expand_batch(plan: &Plan<'_>, batch: &Batch, keys: &KeysArgument<'_>) -> TokenStream {
    let statements = [
        expand_bypass_condition(plan).unwrap_or_default(),
        expand_shape(plan, batch),
        expand_lookups(plan, batch, keys),
        get_value(&plan.options.tags).map(|tags| expand_tags(tags)).unwrap_or_default(),
        expand_window(plan, batch),
        expand_load(plan, batch, keys),
    ];
    emit!(#(#statements)*)
}

/// Binds `__shape`, and checks the type of the function's output.
fn expand_shape(plan: &Plan<'_>, batch: &Batch) -> TokenStream {
    let output = &plan.function.body.output;
    let (subject, variable) = (emit!(__create_adapter().probe_value()), emit!(__collection));
    let output_probe = emit!(__private::TypeProbe::<#output>::NEW);
    let is_required = with_probe_traits(emit!((&&#output_probe).stampede_probe_batch_option()));
    let check_required =
        expand_check("RequiredBatchOutput", output, is_required, output_probe, &variable);
    let entry_kind = match plan.options.cache_none {
        Some(_) => emit!(__private::OptionalEntry),
        None => emit!(__private::RowEntry),
    };
    let (check_collection, create_shape) = match &batch.row_function {
        None => {
            let is_map = with_probe_traits(emit!((&&#subject).stampede_probe_batch_map()));
            let check = expand_check("BatchMapOutput", output, is_map, &subject, &variable);
            (check, emit!(create_map_shape::<#entry_kind>()))
        }
        Some(ParsedOption { name, value }) => {
            let is_vec = with_probe_traits(emit!((&&#subject).stampede_probe_batch_rows()));
            let method = if batch.is_grouped() {
                emit!(create_group_by_shape)
            } else {
                emit!(create_row_key_shape::<#entry_kind, _>)
            };
            let check = expand_check("BatchRowsOutput", name, is_vec, &subject, &variable);
            (check, emit!(#method(#value)))
        }
    };
    emit! {
        let __collection = #subject;
        #check_required
        #check_collection
        let __shape = __collection.#create_shape;
    }
}

/// Returns from the function if every key is a hit, and otherwise binds `__miss`.
fn expand_lookups(plan: &Plan<'_>, batch: &Batch, keys: &KeysArgument<'_>) -> TokenStream {
    let name = &keys.binding.name;
    let (declare_function, bind_key) = (expand_function_static(), expand_key(plan));
    let (bind_cache, lookup) = expand_lookup_call(plan);
    let dereference = keys.element_referent.as_ref().map(|_| emit!(*));
    let id_probe = emit!(__private::probe_id(#name.iter().map(|__element| #dereference __element)));
    let is_same_type = with_probe_traits(emit!(
        (&&__shape.probe_id().pair_with(#id_probe)).stampede_probe_type_eq()
    ));
    let (subject, shape) = (emit!(__shape.probe_id()), emit!(__shape));
    let check_id = expand_check("MatchingBatchKey", &batch.keys, is_same_type, subject, shape);
    emit! {
        #check_id
        let __miss = {
            #declare_function
            // The outer variable is stored in the future, where the optimiser cannot track its value.
            let __shape = __shape;
            let mut __lookup = __private::BatchLookup::new(__shape, #name.len());
            while __lookup.start_pass() {
                let __create_adapter = __shape.get_entry_adapter();
                for __element in #name.iter() {
                    let __id = #dereference __element;
                    #[allow(clippy::shadow_unrelated)]
                    let #name = __id;
                    #bind_key
                    #bind_cache
                    __lookup.visit_id(__shape, __id, &__key, || #lookup);
                }
            }
            match __lookup.finish() {
                ::core::result::Result::Ok(__result) => return __private::convert_hit(__create_adapter, __result),
                ::core::result::Result::Err(__miss) => __miss,
            }
        };
    }
}

/// The group key is the cache key with `()` in place of the element.
fn expand_window(plan: &Plan<'_>, batch: &Batch) -> TokenStream {
    let Some(window) = get_value(&batch.window) else { return emit!() };
    let (name, duration, bind_key) = (&batch.keys, window.to_expr(), expand_key(plan));
    emit! {
        let __miss = {
            #[allow(clippy::shadow_unrelated)]
            let #name = &();
            #bind_key
            __miss.with_window(#duration, &__key)
        };
    }
}

fn expand_load(plan: &Plan<'_>, batch: &Batch, keys: &KeysArgument<'_>) -> TokenStream {
    let function = plan.function;
    let inline_captures = list_inline_captures(plan);
    let captures = plan.captures.as_deref().unwrap_or(&inline_captures);
    let bind_capture_modes = (0..inline_captures.len()).map(|index| {
        let capture_mode = create_indexed_ident("capture_mode", index);
        emit!(let #capture_mode = __private::Inline;)
    });
    let check_arguments = captures.iter().map(|capture| expand_argument_check(capture.binding));
    let max_size = match get_value(&batch.max_size) {
        Some(max_size) => emit!(#max_size),
        None => emit!(::core::primitive::usize::MAX),
    };
    let capture_arguments = expand_captures(captures);
    let type_hint = expand_return_type_hint(&function.body.output);
    let rebind_arguments = captures.iter().map(|capture| expand_rebinding(capture.binding));
    let (bind_keys, body) = (expand_keys_binding(keys), expand_body(function, captures));
    let future =
        wrap_in_body_braces(function, emit!(#type_hint #(#rebind_arguments)* #bind_keys #body));
    // A body that is not `Send` is reported on the function's name.
    let span = function.signature.ident.span();
    let method = Ident::new("call_batch", create_hygienic_span(span));
    emit! {at span =>
        #(#bind_capture_modes)*
        #(#check_arguments)*
        __mode.#method(
            __miss,
            __create_adapter,
            #max_size,
            move || { #capture_arguments __captures },
            move |__captures, __ids| async move #future,
        ).await
    }
}

/// An inline body also receives a clone of each argument. It copies `&self` without renaming it, so it
/// can still use `self` in a format string.
fn list_inline_captures<'a>(plan: &Plan<'a>) -> Vec<Capture<'a>> {
    let is_copied_receiver = |binding: &Binding| {
        binding.is_self()
            && matches!(ungroup_type(&binding.parameter_type), Type::Reference(ty) if ty.mutability.is_none())
    };
    let is_captured = |binding: &&Binding| {
        plan.captures.is_err()
            && !is_keys_argument(plan.options, binding)
            && !is_copied_receiver(binding)
    };
    let bindings = plan.function.bindings.iter().filter(is_captured);
    bindings.map(|binding| Capture { binding, mode: CaptureMode::Move }).collect()
}

fn expand_argument_check(binding: &Binding) -> TokenStream {
    let Binding { name, cfg, .. } = binding;
    let type_probe = emit!(__private::TypeProbe::from_value(&#name));
    let is_clone = with_probe_traits(emit!((&&#type_probe).stampede_probe_batch_argument()));
    let check = expand_check("BatchArgument", name, is_clone, type_probe, emit!(__mode));
    emit!(#cfg #check)
}

/// Binds the `keys` argument to the chunk's `__ids`, in the type that the signature declares.
fn expand_keys_binding(keys: &KeysArgument<'_>) -> TokenStream {
    let KeysArgument {
        binding: Binding { name, mutability, allow, parameter_type, .. },
        collection_type,
        ..
    } = keys;
    let elements = match &keys.element_referent {
        Some(referent) => emit!(__ids.iter().map(::core::borrow::Borrow::<#referent>::borrow)),
        None => emit!(__ids),
    };
    let argument = match ungroup_type(parameter_type) {
        Type::Reference(reference) if matches!(ungroup_type(&reference.elem), Type::Slice(_)) => {
            emit!(__keys.as_slice())
        }
        Type::Reference(_) => emit!(&__keys),
        _ => emit!(__keys),
    };
    emit! {
        let __keys: #collection_type = ::core::iter::FromIterator::from_iter(#elements);
        #allow #[allow(clippy::shadow_unrelated)]
        let #mutability #name = #argument;
        let _ = &#name;
    }
}
