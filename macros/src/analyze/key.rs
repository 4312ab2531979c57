//! Determines which arguments the key depends on.

use syn::Expr;

use crate::parse::function::{Binding, Function};
use crate::parse::options::{Options, get_value};
use crate::syntax::expressions::{get_root_variable, ungroup_expr};
use crate::syntax::variables::reads_variable;

pub(crate) struct KeyAnalysis<'a> {
    /// The arguments that the `key` expression reads. Without `key`, the parts of the key: every
    /// named argument except those in `skip` and `cache_owner`.
    pub(crate) bindings: Vec<&'a Binding>,
    /// The argument that contains the cache, such as `self` in `cache = self.users`.
    pub(crate) cache_owner: Option<&'a Binding>,
    /// The `key` expression, if it may read a task-local. A spawned load then evaluates it again.
    pub(crate) context_dependent_expr: Option<&'a Expr>,
}

impl KeyAnalysis<'_> {
    pub(crate) fn depends_on(&self, binding: &Binding) -> bool {
        self.bindings.iter().any(|key_binding| key_binding.name == binding.name)
    }

    pub(crate) fn is_cache_owner(&self, binding: &Binding) -> bool {
        self.cache_owner.is_some_and(|owner| owner.name == binding.name)
    }
}

pub(super) fn analyze_key<'a>(options: &'a Options, function: &'a Function) -> KeyAnalysis<'a> {
    let owner_name = get_value(&options.cache).and_then(get_root_variable);
    let is_cache_owner = |binding: &&Binding| owner_name == Some(&binding.name);
    let skipped_names = get_value(&options.skip).map_or(&[][..], Vec::as_slice);
    let is_in_key = |binding: &&Binding| match get_value(&options.key) {
        Some(key) => reads_variable(key, &binding.name),
        None => {
            !binding.is_wildcard()
                && !skipped_names.contains(&binding.name)
                && !is_cache_owner(binding)
        }
    };
    KeyAnalysis {
        bindings: function.bindings.iter().filter(is_in_key).collect(),
        cache_owner: function.bindings.iter().find(is_cache_owner),
        context_dependent_expr: get_value(&options.key)
            .filter(|key| !is_argument_projection(key, function)),
    }
}

/// Whether `expr` consists only of arguments, their fields, references and literals. Anything else can
/// run code: even a `static` does, through `Deref`.
fn is_argument_projection(expr: &Expr, function: &Function) -> bool {
    let is_projection = |expr: &Expr| is_argument_projection(expr, function);
    match ungroup_expr(expr) {
        Expr::Path(path) => {
            function.bindings.iter().any(|binding| path.path.is_ident(&binding.name))
        }
        Expr::Field(field) => is_projection(&field.base),
        Expr::Reference(reference) => is_projection(&reference.expr),
        Expr::Tuple(tuple) => tuple.elems.iter().all(is_projection),
        Expr::Array(array) => array.elems.iter().all(is_projection),
        Expr::Lit(_) => true,
        _ => false,
    }
}
