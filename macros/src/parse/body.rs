//! Finds the code to cache and its output type, in each form of function.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::{
    Block, Error, Expr, FnArg, GenericArgument, Local, Pat, PathArguments, Result, ReturnType,
    Signature, Stmt, Type, TypeParamBound, parse_quote,
};

use super::wildcards::bind_wildcards;
use crate::syntax::expressions::ungroup_expr;
use crate::syntax::tokens::contains_token;
use crate::syntax::types::{get_type_arguments, ungroup_type};

pub(crate) struct Body {
    pub(crate) future_kind: FutureKind,
    /// The output type of the function's future.
    pub(crate) output: Type,
    pub(crate) code: TokenStream,
    /// Whether `code` evaluates to a future. Otherwise `code` is the content of an async block.
    pub(crate) returns_future_expression: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FutureKind {
    /// A plain `fn`, which returns its output directly.
    Synchronous,
    AsyncFn,
    ImplFuture,
    /// `Pin<Box<dyn Future>>`, which `#[async_trait]` and `#[async_recursion]` generate.
    Boxed {
        is_send: bool,
    },
}

/// Also rewrites the patterns in `signature`, so that every argument that the future owns has a name.
pub(super) fn parse_body(signature: &mut Signature, code: TokenStream) -> Result<Body> {
    let return_type = match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) => (**ty).clone(),
    };
    if signature.asyncness.is_some() {
        for (index, parameter) in signature.inputs.iter_mut().enumerate() {
            if let FnArg::Typed(parameter) = parameter {
                bind_wildcards(parameter, index);
            }
        }
        let future_kind = FutureKind::AsyncFn;
        return Ok(Body {
            future_kind,
            output: return_type,
            code,
            returns_future_expression: false,
        });
    }
    let Some((future_kind, output)) = parse_future_type(&return_type) else {
        if let Some(constness) = signature.constness {
            let message =
                "a `const fn` cannot use a cache, which exists only at run time; remove `const`";
            return Err(Error::new(constness.span, message));
        }
        let future_kind = FutureKind::Synchronous;
        return Ok(Body {
            future_kind,
            output: return_type,
            code,
            returns_future_expression: false,
        });
    };
    let Some(mut statements) = extract_async_block(&code) else {
        return Ok(Body { future_kind, output, code, returns_future_expression: true });
    };
    restore_patterns(signature, &mut statements);
    Ok(Body {
        future_kind,
        output,
        code: quote!(#(#statements)*),
        returns_future_expression: false,
    })
}

/// Returns the kind of future and its output type, or `None` if `ty` is not written as a future.
fn parse_future_type(ty: &Type) -> Option<(FutureKind, Type)> {
    match ungroup_type(ty) {
        Type::ImplTrait(opaque) => {
            Some((FutureKind::ImplFuture, opaque.bounds.iter().find_map(get_future_output)?))
        }
        Type::TraitObject(object) => {
            let is_send = object
                .bounds
                .iter()
                .any(|bound| get_future_output(bound).is_none() && contains_token(bound, "Send"));
            Some((FutureKind::Boxed { is_send }, object.bounds.iter().find_map(get_future_output)?))
        }
        Type::Path(path) => {
            let argument = *get_type_arguments(ty).first()?;
            match path.path.segments.last()?.ident.to_string().as_str() {
                "Pin" | "Box" => parse_future_type(argument),
                "BoxFuture" => Some((FutureKind::Boxed { is_send: true }, argument.clone())),
                "LocalBoxFuture" => Some((FutureKind::Boxed { is_send: false }, argument.clone())),
                _ => None,
            }
        }
        _ => None,
    }
}

fn get_future_output(bound: &TypeParamBound) -> Option<Type> {
    let TypeParamBound::Trait(bound) = bound else { return None };
    let PathArguments::AngleBracketed(list) = &bound.path.segments.last()?.arguments else {
        return None;
    };
    list.args.iter().find_map(|argument| match argument {
        GenericArgument::AssocType(associated) if associated.ident == "Output" => {
            Some(associated.ty.clone())
        }
        _ => None,
    })
}

/// Returns the statements of a body that is only `async { .. }` or `Box::pin(async { .. })`.
fn extract_async_block(code: &TokenStream) -> Option<Vec<Stmt>> {
    let statements = Block::parse_within.parse2(code.clone()).ok()?;
    let [Stmt::Expr(tail, None)] = statements.as_slice() else { return None };
    let future = match ungroup_expr(tail) {
        Expr::Call(call)
            if contains_token(&call.func, "Box") && contains_token(&call.func, "pin") =>
        {
            call.args.first()?
        }
        other => other,
    };
    match ungroup_expr(future) {
        Expr::Async(block) => Some(block.block.stmts.clone()),
        _ => None,
    }
}

/// `#[async_trait]` replaces a pattern with `__arg1`, and destructures that in the body. This reverses
/// the change, so that options can name the pattern's bindings.
fn restore_patterns(signature: &mut Signature, statements: &mut Vec<Stmt>) {
    for (parameter_index, parameter) in signature.inputs.iter_mut().enumerate() {
        let FnArg::Typed(parameter) = parameter else { continue };
        let Pat::Ident(binding) = &*parameter.pat else { continue };
        let name = binding.ident.to_string();
        if name.strip_prefix("__arg").is_none_or(|index| index.parse::<u32>().is_err()) {
            continue;
        }
        let position =
            statements.iter().position(|statement| is_destructuring_let(statement, &name));
        if let Some(index) = position
            && let Stmt::Local(local) = statements.remove(index)
        {
            let is_wildcard = local.pat.to_token_stream().to_string() == name;
            *parameter.pat = if is_wildcard { parse_quote!(_) } else { local.pat };
            bind_wildcards(parameter, parameter_index);
        }
    }
}

/// Whether `statement` is `let .. = name;` or `let .. = { ..; name };`.
fn is_destructuring_let(statement: &Stmt, name: &str) -> bool {
    let Stmt::Local(Local { init: Some(init), .. }) = statement else { return false };
    let value = match &*init.expr {
        Expr::Block(block) => block.block.stmts.last().to_token_stream(),
        other => other.to_token_stream(),
    };
    value.to_string() == name
}
