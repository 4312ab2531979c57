//! Parses the function into its signature, the variables that its parameters bind, and its body.

use proc_macro2::{Ident, TokenStream};
use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::{
    Attribute, Error, FnArg, Pat, ReceiverKind, Result, Signature, Token, Type, Visibility, braced,
    parse_quote, token,
};

use super::body::{Body, FutureKind, parse_body};
use super::wildcards::is_wildcard_name;
use crate::syntax::patterns::visit_bindings;

pub(crate) struct Function {
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) inner_attributes: Vec<Attribute>,
    pub(crate) visibility: Visibility,
    pub(crate) signature: Signature,
    /// `signature` with no `mut` on any binding, for an expansion that rebinds the arguments.
    pub(crate) immutable_signature: Signature,
    pub(crate) bindings: Vec<Binding>,
    pub(crate) braces: token::Brace,
    pub(crate) body: Body,
}

/// `self`, or a variable that a parameter's pattern binds.
pub(crate) struct Binding {
    pub(crate) name: Ident,
    pub(crate) mutability: Option<Token![mut]>,
    /// Whether the pattern has `ref`, in which case `mutability` is that of the reference.
    pub(crate) is_by_reference: bool,
    /// The type of the whole parameter.
    pub(crate) parameter_type: Type,
    /// False for a variable inside a destructuring pattern.
    pub(crate) is_whole_parameter: bool,
    /// The parameter's `#[cfg]` attributes, which every statement that names the variable repeats.
    pub(crate) cfg: TokenStream,
    /// The parameter's `#[allow]` attributes.
    pub(crate) allow: TokenStream,
}

impl Binding {
    pub(crate) fn is_self(&self) -> bool {
        self.name == "self"
    }

    /// Whether the macro generated `name`, for a pattern that binds nothing.
    pub(crate) fn is_wildcard(&self) -> bool {
        is_wildcard_name(&self.name)
    }

    /// Returns the name to use in an error message.
    pub(crate) fn get_display_name(&self) -> String {
        if self.is_wildcard() { "_".to_owned() } else { self.name.to_string() }
    }
}

impl Function {
    pub(crate) fn is_synchronous(&self) -> bool {
        self.body.future_kind == FutureKind::Synchronous
    }
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let mut signature: Signature = input.parse().map_err(|error| {
            let message =
                "`#[stampede_cached]` requires a function; put it on a `fn` or an `async fn`";
            Error::new(error.span(), message)
        })?;
        if !input.peek(token::Brace) && !input.peek(token::Group) {
            let name = &signature.ident;
            let message =
                format!("`{name}` has no body to cache; put the attribute on each implementation");
            return Err(Error::new(name.span(), message));
        }
        let content;
        let braces = braced!(content in input);
        let inner_attributes = content.call(Attribute::parse_inner)?;
        let body = parse_body(&mut signature, content.parse()?)?;

        let mut immutable_signature = signature.clone();
        let mut bindings = Vec::new();
        for parameter in &mut immutable_signature.inputs {
            extract_bindings(parameter, &mut bindings);
        }
        Ok(Function {
            attributes,
            inner_attributes,
            visibility,
            signature,
            immutable_signature,
            bindings,
            braces,
            body,
        })
    }
}

/// Appends the variables of `parameter` to `bindings`, and removes their `mut` from `parameter`.
fn extract_bindings(parameter: &mut FnArg, bindings: &mut Vec<Binding>) {
    match parameter {
        FnArg::Receiver(receiver) => bindings.push(Binding {
            name: Ident::new("self", receiver.self_token.span),
            mutability: receiver.mutability.take(),
            is_by_reference: false,
            is_whole_parameter: true,
            parameter_type: match &receiver.kind {
                ReceiverKind::Reference(_, lifetime, mutability) => {
                    parse_quote!(&#lifetime #mutability Self)
                }
                ReceiverKind::Typed(_, ty) => (**ty).clone(),
                _ => parse_quote!(Self),
            },
            cfg: filter_attributes(&receiver.attrs, "cfg"),
            allow: filter_attributes(&receiver.attrs, "allow"),
        }),
        FnArg::Typed(parameter) => {
            let is_whole_parameter =
                matches!(&*parameter.pat, Pat::Ident(binding) if binding.subpat.is_none());
            visit_bindings(&mut parameter.pat, &mut |binding| {
                let is_by_reference = binding.by_ref.is_some();
                bindings.push(Binding {
                    name: binding.ident.clone(),
                    mutability: if is_by_reference {
                        binding.mutability
                    } else {
                        binding.mutability.take()
                    },
                    is_by_reference,
                    is_whole_parameter,
                    parameter_type: (*parameter.ty).clone(),
                    cfg: filter_attributes(&parameter.attrs, "cfg"),
                    allow: filter_attributes(&parameter.attrs, "allow"),
                });
            });
        }
    }
}

fn filter_attributes(attributes: &[Attribute], name: &str) -> TokenStream {
    let matching = attributes.iter().filter(|attribute| attribute.path().is_ident(name));
    matching.map(ToTokens::to_token_stream).collect()
}
