//! Emits the call into the runtime crate. This outline names the module that emits each statement:
//!
//! ```text
//! async fn get_user(db: &Pool, id: u64) -> R {
//!     use stampede_cached::__private;
//!     let __create_adapter = || ..;           // returns: the conversions for R
//!     let __mode = ..;                        // mode: spawned or inline
//!     let __miss = match FUNCTION.lookup(.., &(id,), || CacheOptions { .. }) {    // lookup, key, policy
//!         Hit(result) => return __private::convert_hit(__create_adapter, result),
//!         Miss(miss) => miss,
//!     };
//!     // load; key_check may add a statement before the body
//!     __mode.call(__miss, __create_adapter, || (db.clone(), id), |(db, id)| async move { .. }).await
//! }
//! ```
//!
//! Hygiene hides these variables from the user's code. Their prefix prevents collisions with the user's
//! constants, which hygiene does not.

/// `quote!` for code whose variables the user's code can neither see nor shadow.
///
/// With `at span =>` the code has the location of the user's tokens, so that errors point there. It is
/// still marked as generated, so that lints ignore it.
macro_rules! emit {
    (at $span:expr => $($code:tt)*) => {
        quote::quote_spanned!($crate::expand::create_hygienic_span($span)=> $($code)*)
    };
    ($($code:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($code)*)
    };
}

mod batch;
mod key;
mod key_check;
mod load;
mod lookup;
mod mode;
mod policy;
mod probe;
mod returns;

use proc_macro2::{Ident, Span, TokenStream};

use crate::analyze::Plan;
use crate::parse::body::FutureKind;
use crate::parse::function::Function;
use crate::parse::options::get_value;

pub(crate) fn expand_function(plan: &Plan<'_>) -> TokenStream {
    let Plan { options, function, .. } = plan;
    let mut statements = vec![returns::expand_return_adapter(plan), mode::expand_mode(plan)];
    match get_value(&options.batch).zip(plan.keys_argument.as_ref()) {
        Some((batch, keys)) => statements.push(batch::expand_batch(plan, batch, keys)),
        None => statements.extend([
            key_check::expand_key_type(plan),
            lookup::expand_lookup(plan),
            load::expand_load(plan),
        ]),
    }
    let code = match function.body.future_kind {
        FutureKind::Synchronous | FutureKind::AsyncFn => emit!(#(#statements)*),
        FutureKind::ImplFuture => emit!(async move { #(#statements)* }),
        FutureKind::Boxed { .. } => emit!(::std::boxed::Box::pin(async move { #(#statements)* })),
    };
    let crate_path = match get_value(&options.crate_path) {
        Some(path) => emit!(#path),
        None => emit!(::stampede_cached),
    };

    let Function { attributes, inner_attributes, visibility, bindings, .. } = function;
    let signature = if plan.captures.is_ok() || options.batch.is_some() {
        &function.immutable_signature
    } else {
        &function.signature
    };
    // The expansion reads every argument, including one whose name marks it as unused.
    let allow = bindings
        .iter()
        .any(|binding| binding.name.to_string().starts_with('_'))
        .then(|| emit!(#[allow(clippy::used_underscore_binding)]));
    let body = wrap_in_body_braces(
        function,
        emit!(#(#inner_attributes)* use #crate_path::__private; #code),
    );
    emit!(#(#attributes)* #allow #visibility #signature #body)
}

/// Wraps `code` in the function's own braces, whose span determines which edition's rules apply.
fn wrap_in_body_braces(function: &Function, code: TokenStream) -> TokenStream {
    let mut block = TokenStream::new();
    function.braces.surround(&mut block, |content| content.extend(code));
    block
}

fn create_hygienic_span(location: Span) -> Span {
    Span::mixed_site().located_at(location)
}

/// Returns a variable such as `__part0`, for the argument or key part at `index`.
fn create_indexed_ident(prefix: &str, index: usize) -> Ident {
    Ident::new(&format!("__{prefix}{index}"), Span::mixed_site())
}
