//! Emits the probes that select the execution mode: spawned or inline.

use proc_macro2::TokenStream;
use quote::ToTokens;

use super::create_indexed_ident;
use super::probe::{expand_check, with_probe_traits};
use crate::analyze::Plan;
use crate::analyze::capture::{Capture, CaptureMode};
use crate::parse::function::Binding;
use crate::parse::options::Options;

/// Binds `__mode`, and a `__capture_mode` for each argument. The mode is `Spawned` unless the type of
/// an argument or of the result changes it to `Inline`.
pub(super) fn expand_mode(plan: &Plan<'_>) -> TokenStream {
    if plan.function.is_synchronous() {
        return emit!(let __mode = __private::Blocking;);
    }
    let Ok(captures) = &plan.captures else {
        return emit!(let __mode = __private::Inline;);
    };
    let probe_arguments = captures
        .iter()
        .enumerate()
        .map(|(index, capture)| expand_argument_probe(plan.options, index, capture));
    let output = &plan.function.body.output;
    let type_probe = emit!(__private::TypeProbe::<#output>::NEW);
    let probe_output = expand_capture_probe(CaptureMode::Move, &type_probe);
    let select_mode = expand_mode_selection(plan.options, output, &type_probe);
    emit! {
        let __mode = __private::Spawned;
        #(#probe_arguments)*
        let (_, __is_spawnable) = #probe_output;
        #select_mode
    }
}

fn expand_argument_probe(options: &Options, index: usize, capture: &Capture<'_>) -> TokenStream {
    let Binding { name, cfg, .. } = capture.binding;
    let type_probe = emit!(__private::TypeProbe::from_value(&#name));
    let capture_mode = create_indexed_ident("capture_mode", index);
    let probe_capture = expand_capture_probe(capture.mode, &type_probe);
    let select_mode = expand_mode_selection(options, name, &type_probe);
    let check_reloadable = options.refresh_ahead.is_some().then(|| {
        let predicate = with_probe_traits(emit!((&&#type_probe).stampede_probe_clone_sync()));
        let check = expand_check("ReloadableArgument", name, predicate, &type_probe, emit!(__mode));
        emit!(#cfg #check)
    });
    emit! {
        #cfg let (#capture_mode, __is_spawnable) = #probe_capture;
        #cfg #select_mode
        #check_reloadable
    }
}

/// Applies the predicate `__is_spawnable`, which must hold if an option requires spawned loads.
fn expand_mode_selection(
    options: &Options,
    error_target: impl ToTokens,
    type_probe: &TokenStream,
) -> TokenStream {
    if options.find_option_requiring_spawn().is_none() {
        return emit!(let __mode = __is_spawnable.select_mode(__mode););
    }
    expand_check("SpawnableType", error_target, emit!(__is_spawnable), type_probe, emit!(__mode))
}

/// Evaluates to the runtime's capture mode for the probed type, and whether a task can own the capture.
fn expand_capture_probe(mode: CaptureMode, type_probe: &TokenStream) -> TokenStream {
    with_probe_traits(match mode {
        CaptureMode::Move => emit!((&&#type_probe).stampede_probe_move()),
        CaptureMode::CloneReferent => emit!((&&&&#type_probe).stampede_probe_borrow()),
        CaptureMode::IntoOwned => emit!((&&#type_probe).stampede_probe_cow()),
    })
}
